"""The command line: arguments, exit codes and progress.

Each command is a module with a one-line docstring, `add_arguments(parser)` and `execute(args)`.
It imports heavy libraries inside `execute`, so that `--help` and `rank` need no torch.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from optimizerbench.errors import HarnessError, InputError

COMMANDS: list[str] = [
    "run",
    "rank",
    "list",
]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="optimizerbench", description="Tune, run and rank PyTorch optimizers."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    args = parser.parse_args(argv)
    try:
        return args.execute(args) or 0
    except (InputError, HarnessError) as error:
        print(f"optimizerbench: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
