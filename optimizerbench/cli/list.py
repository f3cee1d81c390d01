"""List the optimizers, tasks or suites that are built in."""

import argparse
from collections.abc import Iterator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=_LISTS)


def execute(args: argparse.Namespace) -> None:
    from optimizerbench.report import columns

    rows = list(_LISTS[args.kind]())
    print(columns(rows, "<" * len(rows[0])))


def _optimizers() -> Iterator[list[str]]:
    from optimizerbench.field import fields, get_entry
    from optimizerbench.tuning import space_of

    yield ["optimizer", "fields", "library", "settings", "tuned"]
    named = fields()
    for name in sorted({name for members in named.values() for name in members}):
        entry = get_entry(name)
        space = space_of(entry)
        tuned = dict.fromkeys(axis.keyword for axis in space.axes if len(axis.values) > 1)
        within = ", ".join(field for field, members in named.items() if name in members)
        library = entry.code.version or "optimizerbench"
        yield [name, within, library, str(space.size), ", ".join(tuned)]


def _tasks() -> Iterator[list[str]]:
    from optimizerbench import source
    from optimizerbench.task import functions

    yield ["task", "description"]
    for name, path in functions().items():
        module = source.load(source.describe(str(path)))
        summary = (module.__doc__ or "").partition("\n")[0]
        yield [name if hasattr(module, "DIM") else f"{name}-DIM", summary]


def _suites() -> Iterator[list[str]]:
    from optimizerbench.suite import built_in, read_suite

    yield ["suite", "description"]
    yield from ([name, read_suite(name).description] for name in built_in())


_LISTS = {"optimizers": _optimizers, "tasks": _tasks, "suites": _suites}
