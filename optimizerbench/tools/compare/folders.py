"""Leave a comparison's folder so that `rank` and `report` show the newcomers in their field."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from optimizerbench.errors import InputError
from optimizerbench.results import Results, load
from optimizerbench.results.link import LINK, Link
from optimizerbench.results.store import Damaged, Store
from optimizerbench.tools.compare.contest import Contest


@contextlib.contextmanager
def linking(out: Path | None, contest: Contest) -> Iterator[None]:
    """Link `out` to the field after a comparison, also one that was cut short.

    A folder in which `run` has ranked other optimizers keeps its own ranking.
    """
    if out is None or _is_runs(out, contest):
        yield
        return
    before = _manifest(out)
    try:
        yield
    except BaseException:
        if _manifest(out) != before:
            with contextlib.suppress(InputError, OSError):  # The first error is the one to report.
                _link(out, contest)
        raise
    if _manifest(out):
        _link(out, contest)


def write_ranking(out: Path) -> None:
    """Make ranking.json say what `rank` does."""
    if (out / LINK).is_file():
        store = Store(out)
        with store.locked():
            store.write_ranking(load(out).ranking())


def _link(out: Path, contest: Contest) -> None:
    with Store(out).locked():
        Link.to(contest.stored, contest.rivals, Results(out)).write(out)


def _is_runs(out: Path, contest: Contest) -> bool:
    """A folder with no link and no other optimizer is this comparison's, killed or of format 1."""
    with contextlib.suppress(Damaged):
        held = Store(out).manifest()
        others = held.optimizers.keys() - contest.running if held else ()
        return bool(others) and not (out / LINK).is_file()
    return False


def _manifest(out: Path) -> bytes:
    path = out / "manifest.json"
    return path.read_bytes() if path.is_file() else b""
