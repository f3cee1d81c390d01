"""Leave a comparison's folder so that `rank` and `report` show the newcomers in their field."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from optimizerbench.errors import InputError
from optimizerbench.results import Results, load
from optimizerbench.results.link import LINK, Link
from optimizerbench.results.store import Store


@contextlib.contextmanager
def linking(out: Path | None, field: Results, members: Sequence[str]) -> Iterator[None]:
    """Link `out` to the field after a comparison, also one that was cut short.

    A folder that `run` has made keeps its own ranking.
    """
    if out is None or out.resolve() == field.folder.resolve() or _is_runs(out):
        yield
        return
    before = _manifest(out)
    try:
        yield
    except BaseException:
        if _manifest(out) != before:
            with contextlib.suppress(InputError, OSError):  # The first error is the one to report.
                _link(out, field, members)
        raise
    if _manifest(out):
        _link(out, field, members)


def write_ranking(out: Path) -> None:
    """Make ranking.json say what `rank` does."""
    if (out / LINK).is_file():
        store = Store(out)
        with store.locked():
            store.write_ranking(load(out).ranking())


def _link(out: Path, field: Results, members: Sequence[str]) -> None:
    with Store(out).locked():
        Link.to(field, list(members), Results(out)).write(out)


def _is_runs(out: Path) -> bool:
    return bool(_manifest(out)) and not (out / LINK).is_file()


def _manifest(out: Path) -> bytes:
    path = out / "manifest.json"
    return path.read_bytes() if path.is_file() else b""
