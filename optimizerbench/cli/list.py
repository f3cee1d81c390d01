"""List the optimizers, tasks or suites that are built in."""

import argparse
from collections.abc import Iterator

from optimizerbench.errors import InputError
from optimizerbench.report import FORMATS, Table, Value
from optimizerbench.suite import built_in, read_suite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["optimizers", "tasks", "suites"])
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these optimizers or fields")
    parser.add_argument("--format", choices=FORMATS, default="table")


def execute(args: argparse.Namespace) -> None:
    if args.names and args.kind != "optimizers":
        raise InputError(f"`list {args.kind}` takes no names")
    lists = {"optimizers": _optimizers(args.names), "tasks": _tasks(), "suites": _suites()}
    header, *rows = lists[args.kind]
    print(Table("", list(map(str, header)), rows).render(args.format))


def _optimizers(names: list[str]) -> Iterator[list[Value]]:
    from optimizerbench.tools.check.survey import survey

    yield ["optimizer", "article", "library", "engine", "settings", "search space", "remarks"]
    yield from survey(names or ["all"])


def _tasks() -> Iterator[list[Value]]:
    from optimizerbench.task import functions
    from optimizerbench.usercode import source

    yield ["task", "description", "kind"]
    rows: dict[str, list[list[Value]]] = {"function": [], "training": []}
    for name, path in functions().items():
        module = source.load(source.describe(str(path)))
        summary = (module.__doc__ or "").partition("\n")[0]
        kind = "training" if hasattr(module, "model") else "function"
        takes_dim = kind == "function" and not hasattr(module, "DIM")
        rows[kind].append([f"{name}-DIM" if takes_dim else name, summary, kind])
    yield from rows["function"] + rows["training"]


def _suites() -> Iterator[list[Value]]:
    yield ["suite", "description"]
    for name in built_in():
        yield [name, read_suite(name).description]
