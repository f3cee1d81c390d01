"""Tune your optimizer as a stored field was tuned, and print the verdict."""

import argparse
import ast
import sys
from pathlib import Path
from typing import Any

from optimizerbench.cli.run import names
from optimizerbench.report import FORMATS
from optimizerbench.report.table import remark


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
    add("--against", metavar="SUITE_OR_DIR", help="the field (default: all, then train)")
    add("--field", metavar="A,B", type=names, help="keep only these members of the field")
    add("--tasks", metavar="T,U", type=names, help="the field is run on any that it lacks")
    add("--seeds", metavar="N", type=int, help="the field is run if it has fewer")
    add("--out", metavar="DIR", type=Path, help="where new runs are kept (default: the cache)")
    add("--fail-below", metavar="NAME", help="exit 1 if a paired test puts it below this member")
    add("--format", choices=FORMATS, default="table")
    add("--jobs", metavar="N", type=int, help="workers (default: one a core or GPU; 0: none)")
    add("--device", default="auto", help="auto (default: as the field), cpu, cuda or cuda:N")
    add("--engine", default="auto", help="auto (default), compiled or eager")
    add("--timeout", metavar="SECONDS", type=float, help="the time limit of one run")


def execute(args: argparse.Namespace) -> int:
    from optimizerbench.tools.compare.comparison import Comparison
    from optimizerbench.tools.compare.contest import Entrants
    from optimizerbench.tools.compare.verdicts import Verdicts

    entrants = Entrants(args.target, dict(args.fix), dict(args.range), args.field)
    keys = "against", "tasks", "seeds", "out", "jobs", "timeout"
    verdicts = Verdicts(entrants, **{key: getattr(args, key) for key in keys})
    if args.fail_below is not None:
        verdicts.check_rival(args.fail_below)
    one_document = args.format in ("json", "csv")
    ready: list[Comparison] = []
    for verdict in verdicts.each(args.device, args.engine):
        if not one_document:
            print("\n" * len(ready) + verdict.render(args.format), flush=True)
        ready.append(verdict)
    comparison = verdicts.joined(ready)
    if one_document:
        print(comparison.render(args.format))
    if verdicts.no_training and one_document:
        print(verdicts.no_training, file=sys.stderr)
    elif verdicts.no_training:
        print(f"\n{remark(verdicts.no_training, args.format)}")
    if args.fail_below is None:
        return 0
    failures = comparison.below(args.fail_below)
    for failure in failures:
        print(f"optimizerbench: {failure}", file=sys.stderr)
    return 1 if failures else 0
