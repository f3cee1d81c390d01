"""Print the ranking of stored results, or another table of them."""

import argparse
import sys
from typing import get_args

from optimizerbench.cli.run import names
from optimizerbench.errors import InputError
from optimizerbench.report import FORMATS, TABLES
from optimizerbench.results import Results, load
from optimizerbench.results.store import to_json
from optimizerbench.results.views import By
from optimizerbench.tools.tables import table_of


def add_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="DIR_OR_SUITE", help="a folder of results, or a published suite")
    add("--tasks", metavar="T,U", type=names, help="use only these tasks")


def open_source(args: argparse.Namespace) -> Results:
    results = load(args.results)
    return results.select(args.tasks) if args.tasks else results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add = parser.add_argument
    add("--format", choices=FORMATS, default="table")
    add("--table", metavar="NAME", default="ranks", help=f"{', '.join(TABLES)} (default: ranks)")
    add("--by", metavar="VIEW", help=f"compare by {', '.join(get_args(By))}")
    add("--after", metavar="N", type=int, help="use only the first N steps")
    add("--target", help="a loss, a share of the starting loss (1%%), `median` or `reference`")
    add("--optimizers", metavar="A,B", type=names, help="show only these rows")


def execute(args: argparse.Namespace) -> None:
    has_target = args.table in ("success", "speedup") or args.by == "evaluations"
    if args.target is not None and not has_target:
        raise InputError(
            "--target applies only to --table success, --table speedup and --by evaluations"
        )
    if args.after is not None and args.table in ("losses", "speedup", "cost"):
        raise InputError(f"--table {args.table} is of whole runs, so it takes no --after")
    results = open_source(args)
    if (args.table, args.format) == ("ranks", "json") and not args.optimizers:
        print(to_json(results.ranking(args.by, args.after, args.target)))
        return
    given = {key: getattr(args, key) for key in ("by", "after", "target", "optimizers")}
    query = {key: value for key, value in given.items() if value is not None}
    print(table_of(results, args.table, **query).render(args.format))
    if results.train and args.format == "csv":
        others = ",".join(results.train.tasks)
        print(f"CSV holds the functions alone; for the rest, add --tasks {others}", file=sys.stderr)
