"""The main figures, through matplotlib. pyplot is not used, so the caller's backend stays."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from optimizerbench.errors import InputError
from optimizerbench.report import canvas, drawings, plotdata
from optimizerbench.results import Results
from optimizerbench.results.store.files import atomic

_FIGURES: dict[str, Callable[[Results, canvas.Looks], Figure | None]] = {
    "leaderboard": drawings.leaderboard,
    "curves": drawings.curves,
    "rank-over-time": drawings.rank_over_time,
    "sensitivity": drawings.tuning,
    "wins": drawings.wins,
    "cost": drawings.cost,
}
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


@contextmanager
def style() -> Iterator[None]:
    """Names are not read as mathematics, and the same data gives the same file."""
    settings: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "svg.hashsalt": "optimizerbench",
        "pdf.fonttype": 42,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#e3e6ec",
        "axes.axisbelow": True,
    }
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def write_figures(results: Results, out: str | Path, optimizers: Sequence[str] = ()) -> list[Path]:
    """Write each figure as PNG, SVG and PDF. Lines are for `optimizers` and the user's own.

    Beside the figures of functions, those of training tasks have names that start with `train-`.
    """
    parts = {key: part for key, part in results.by_kind().items() if part.standings().names}
    if not parts:
        raise InputError("no optimizer has finished every task, so there are no figures")
    results.check_optimizers(optimizers)
    if len(optimizers) > len(plotdata.COLOURS):
        raise InputError(f"a figure can tell at most {len(plotdata.COLOURS)} optimizers apart")
    paths: list[Path] = []
    with style():
        for key, part in parts.items():
            looks = canvas.looks_of(plotdata.drawn(part, optimizers))
            prefix = "" if key == "overall" else f"{key}-"
            for name, draw in _FIGURES.items():
                if figure := draw(part, looks):
                    paths += _saved(figure, Path(out).expanduser() / f"{prefix}{name}")
    return paths


def _saved(figure: Figure, stem: Path) -> Iterator[Path]:
    for kind, metadata in _UNDATED.items():
        with atomic(path := stem.with_suffix(f".{kind}")) as file:
            figure.savefig(file, format=kind, dpi=130, metadata=metadata)
        figure.set_layout_engine("none")  # laying out is most of the time of a save
        yield path
