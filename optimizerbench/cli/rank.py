"""Print the ranking of stored results, or another table of them."""

import argparse
import sys

from optimizerbench.cli.run import names
from optimizerbench.errors import InputError
from optimizerbench.report import FORMATS, table_of
from optimizerbench.results import load
from optimizerbench.results.store import to_json


def add_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="DIR_OR_SUITE", help="a folder that `run` wrote, or a published suite")
    add("--tasks", metavar="T,U", type=names, help="use only these tasks")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add = parser.add_argument
    add("--format", choices=FORMATS, default="table")
    add(
        "--table",
        metavar="NAME",
        default="ranks",
        help="ranks (default), losses, settings, success, views, wins, groups, agreement or flags",
    )
    add("--by", metavar="VIEW", help="compare by history, final, best, mean-history or validation")
    add("--after", metavar="N", type=int, help="use only the first N steps")
    add("--target", help="success is this loss, this share of the starting loss (1%%), or `median`")
    add("--optimizers", metavar="A,B", type=names, help="show only these rows")


def execute(args: argparse.Namespace) -> None:
    if args.target is not None and args.table != "success":
        raise InputError("--target applies only to --table success")
    results = load(args.results)
    results = results.select(args.tasks or results.tasks)
    if (args.table, args.format) == ("ranks", "json") and not args.optimizers:
        print(to_json(results.ranking(args.by, args.after)))
        return
    given = {key: getattr(args, key) for key in ("by", "after", "target", "optimizers")}
    query = {key: value for key, value in given.items() if value is not None}
    print(table_of(results, args.table, **query).render(args.format))
    if results.train and args.format == "csv":
        others = ",".join(results.train.tasks)
        print(f"CSV holds the functions alone; for the rest, add --tasks {others}", file=sys.stderr)
