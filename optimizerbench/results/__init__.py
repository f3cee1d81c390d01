"""Results, read back. This runs none of the optimizers' code and imports no torch."""

from pathlib import Path

from optimizerbench.errors import InputError
from optimizerbench.results.folder import evaluation_runs
from optimizerbench.results.link import in_its_field
from optimizerbench.results.published.archive import INDEX, shipped_suites
from optimizerbench.results.published.suite import Published, publish
from optimizerbench.results.reading import Results
from optimizerbench.results.store import Store

__all__ = ["Published", "Results", "evaluation_runs", "load", "publish"]


def load(source: str | Path) -> Results:
    """Open a results folder, a published folder, or a published suite by its name.

    A folder of a suite's name is preferred only if it holds results: `paper/` often holds a paper.
    A comparison's folder comes with its field.
    """
    folder, suites = Path(source).expanduser(), shipped_suites()
    if (folder / INDEX).is_file():
        return Published(folder)
    if not (folder / "manifest.json").is_file():
        if str(source) in suites:
            return Published(suites[str(source)])
        if suites and Store(folder).manifest() is None:
            known = ", ".join(suites)
            raise InputError(f"there are no results in {source}; the published suites are {known}")
    return in_its_field(Results(folder))
