"""Write an HTML report of stored results, and the main figures."""

import argparse
from pathlib import Path

from optimizerbench.cli.rank import add_source, open_source
from optimizerbench.cli.run import names
from optimizerbench.errors import InputError
from optimizerbench.report.html import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add = parser.add_argument
    add("--out", metavar="FILE.html", type=Path, default="report.html", help="default: report.html")
    add("--figures", metavar="DIR", type=Path, help="also write figures here as PNG, SVG and PDF")
    add("--optimizers", metavar="A,B", type=names, help="draw these beside your own")


def execute(args: argparse.Namespace) -> None:
    if args.figures and args.figures.is_file():
        raise InputError(f"--figures takes a folder, but {args.figures} is a file")
    results = open_source(args)
    print(write_report(results, args.out, args.optimizers or ()))
    if args.figures:
        from optimizerbench.report.figures import write_figures

        print(*write_figures(results, args.figures, args.optimizers or ()), sep="\n")
