"""Test an optimizer's health in seconds. It exits 1 if it finds a fault."""

import argparse

from optimizerbench.cli.compare import add_target
from optimizerbench.report import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("--format", choices=FORMATS, default="table")


def execute(args: argparse.Namespace) -> int:
    from optimizerbench.tools.check import check

    report = check(args.target, fixed=dict(args.fix))
    print(report.render(args.format))
    return 1 if report.faults else 0
