"""The report: one HTML file that needs no network. Its page, style and script are in assets/."""

import base64
import gzip
import html
import json
import string
from collections.abc import Sequence
from pathlib import Path

from plotly.offline import get_plotlyjs

from optimizerbench.errors import InputError
from optimizerbench.report.pagedata import page_data
from optimizerbench.results import Results
from optimizerbench.results.store.files import atomic

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("dom", "state", "table", "board", "charts", "panels", "prices", "main")


def write_report(results: Results, out: str | Path, optimizers: Sequence[str] = ()) -> Path:
    """Write the report of what `ob.load` returns. `optimizers` are ticked when it opens."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"the report must be a file whose name ends in .html, not {path}")
    results.check_optimizers(optimizers)
    text = _page(results, optimizers)
    with atomic(path) as file:
        file.write(text.encode(errors="backslashreplace"))
    return path


def _page(results: Results, asked: Sequence[str]) -> str:
    # Names reach the page only as base64, and the script sets them as text.
    data = page_data(results, asked)
    packed = gzip.compress(json.dumps(data, allow_nan=False).encode(), 6, mtime=0)
    return string.Template(_asset("report.html")).substitute(
        title=html.escape(data["name"]),
        style=_asset("report.css"),
        data=base64.b64encode(packed).decode(),
        plotly=get_plotlyjs(),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")
