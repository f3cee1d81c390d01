"""Print the ranking of stored results."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="DIR", help="a folder that `run` wrote")
    parser.add_argument("--format", choices=["table", "json"], default="table")


def execute(args: argparse.Namespace) -> None:
    from optimizerbench.report import ranking_table
    from optimizerbench.results import load
    from optimizerbench.store import to_json

    results = load(args.results)
    print(to_json(results.ranking()) if args.format == "json" else ranking_table(results))
