"""What a reader of a verdict should know about the newcomers' runs."""

from collections.abc import Iterator

from optimizerbench.records import as_setting
from optimizerbench.report import captions, notes
from optimizerbench.results.searches import best_setting
from optimizerbench.tools.compare.placings import Placings


def notes_on(placings: Placings) -> Iterator[str]:
    for name, untuned in placings.untuned.items():
        if untuned:
            yield f"{name}: not tuned: {captions.setting(as_setting(untuned))}"
        found = [(t, name, text) for t in placings.tasks for text in _remarks(placings, name, t)]
        yield from notes.about(found, placings.tasks)
    missing = [
        (task, name, "not finished, so not ranked")
        for task, held in placings.sources.items()
        for name in held
        if name not in placings.cells(task)
    ]
    yield from notes.about(missing, placings.tasks)


def best(placings: Placings, name: str, task: str) -> str:
    searches = placings.searches(task, name)
    setting, count = best_setting(searches)
    share = f" (in {count} of {len(searches)} searches)" if len(searches) > 1 else ""
    if count == 1 < len(searches):
        share = f" (the best of {len(searches)} searches)"
    return captions.setting(setting) + share


def _remarks(placings: Placings, name: str, task: str) -> Iterator[str]:
    results = placings.sources[task][name]
    if (cell := placings.cells(task).get(name)) is None:
        return
    if cell.skipped:
        yield f"skipped, so it has no overall place: it {cell.skipped}"
        return
    if (name, task) in placings.idle_rules:
        yield "its rule for matrices never runs on one vector, so this place says nothing of it"
    if fixed := results.manifest.optimizers[name].details["fixed"]:
        yield f"fixed: {captions.setting(as_setting(fixed))}"
    link = "since" if cell.engine == "eager" else "though"
    yield f"{cell.engine} engine" + (f", {link} {cell.why_eager}" if cell.why_eager else "")
    yield from (t for kind, t in results.flags(task).get(name, {}).items() if kind != "twin")
    others = [other for other in placings.standings(task).names if other != name]
    if ties := [o for o in others if not placings.beats(task, [name, o]).any()]:
        yield f"ties on every seed with {', '.join(ties)}"
