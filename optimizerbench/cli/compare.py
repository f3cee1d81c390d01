"""Tune your optimizer as a stored field was tuned, and print its place in it."""

import argparse
import ast
from pathlib import Path
from typing import Any

from optimizerbench.cli.run import names
from optimizerbench.report import FORMATS


def assignment(text: str) -> tuple[str, Any]:
    """Read `KEY=VALUE`. The value is a Python literal, `true` or `false`, or else text."""
    keyword, _, value = (part.strip() for part in text.partition("="))
    if not keyword or not value:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    try:
        return keyword, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return keyword, {"true": True, "false": False}.get(value, value)


def _range(text: str) -> tuple[str, Any]:
    keyword, value = assignment(text)
    if not isinstance(value, str):
        return keyword, value
    if ":" not in value:
        return keyword, [assignment(f"{keyword}={each}")[1] for each in names(value)]
    try:
        low, high, count = value.split(":")
        ends = [float(low), float(high)]
        return keyword, {"geomspace" if min(ends) > 0 else "linspace": [*ends, int(count)]}
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected KEY=LOW:HIGH:COUNT, not {text!r}") from None


def add_target(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    text = "FILE.py:CLASS, MODULE:CLASS or a known name"
    parser.add_argument("target", metavar="OPTIMIZER", nargs=nargs, help=text)
    parser.add_argument(
        "--fix",
        metavar="KEY=VALUE",
        type=assignment,
        action="append",
        default=[],
        help="give a hyperparameter one value",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser, "+")
    add = parser.add_argument
    add(
        "--range",
        metavar="KEY=LOW:HIGH:COUNT",
        type=_range,
        action="append",
        default=[],
        help="tune a hyperparameter over a range, or over values as in KEY=A,B,C",
    )
    add("--against", metavar="SUITE_OR_DIR", help="the field (default: all; train for training)")
    add("--field", metavar="A,B", type=names, help="keep only these members of the field")
    add("--tasks", metavar="T,U", type=names, help="the field is run on any that it lacks")
    add("--seeds", metavar="N", type=int, help="the field is run if it has fewer")
    add("--out", metavar="DIR", type=Path, help="where new runs are kept (default: the cache)")
    add("--format", choices=FORMATS, default="table")
    add("--jobs", metavar="N", type=int, help="workers (default: one a core or GPU; 0: none)")
    add("--device", default="auto", help="auto (default: as the field), cpu, cuda or cuda:N")
    add("--engine", default="auto", help="auto (default), compiled or eager")
    add("--timeout", metavar="SECONDS", type=float, help="the time limit of one run")


def execute(args: argparse.Namespace) -> None:
    from optimizerbench.tools.compare import compare

    keys = "against", "field", "tasks", "seeds", "out", "jobs", "device", "engine", "timeout"
    options = {key: getattr(args, key) for key in keys}
    comparison = compare(*args.target, fixed=dict(args.fix), space=dict(args.range), **options)
    print(comparison.render(args.format))
