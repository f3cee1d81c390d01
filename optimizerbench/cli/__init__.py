"""The command line: arguments, exit codes and progress.

Each command is a module with a one-line docstring, `add_arguments(parser)` and `execute(args)`.
It imports heavy libraries inside `execute`, so that `--help` and `rank` need no torch.
"""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence

from optimizerbench.errors import HarnessError, InputError

COMMANDS = ["run", "compare", "check", "rank", "report", "animate", "merge", "minimize", "list"]
_NEGATIVE = re.compile(r"-(\.?\d|inf)")
"""By itself, argparse takes -1e3 and -inf for flags."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="optimizerbench", description="Tune, run and rank PyTorch optimizers."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command._negative_number_matcher = _NEGATIVE
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = parser.parse_args(argv)
    try:
        return args.execute(args) or 0
    except InputError as error:
        return _failed(error, str(error), 2)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (HarnessError, OSError) as error:
        return _failed(error, str(error), 1)
    except MemoryError as error:
        return _failed(error, f"memory ran out. {error}", 1)
    except KeyboardInterrupt as error:
        return _failed(error, "interrupted", 130)


def _failed(error: BaseException, message: str, status: int) -> int:
    print(f"optimizerbench: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    return status
