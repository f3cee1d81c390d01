"""Join results folders from separate machines, if they agree."""

import argparse

from optimizerbench.report import table_of
from optimizerbench.results import load
from optimizerbench.results.store import Store
from optimizerbench.results.store.merge import merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="DIR", nargs="+", help="folders that `run` wrote")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or a results folder")


def execute(args: argparse.Namespace) -> None:
    out = Store(args.out)
    with out.locked():
        merge([Store(source) for source in args.sources], out)
        results = load(out.folder)
        out.write_ranking(results.ranking())
    print(table_of(results))
