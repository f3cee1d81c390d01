"""Film optimizers on a function of two variables, as a GIF."""

import argparse
import ast
from pathlib import Path
from typing import Any

from optimizerbench.cli.run import names


def _keyword(text: str) -> tuple[str, str, Any]:
    target, _, value = text.partition("=")
    name, _, keyword = target.rpartition(".")
    try:
        if name:
            return name, keyword, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        pass
    raise argparse.ArgumentTypeError(f"expected the form esgd.lr=0.1, not {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("function", metavar="FUNCTION", help="such as ackley, or FILE.py")
    add("--optimizers", metavar="A,B", type=names, help="default: esgd,cma-es,sgd,adam")
    add("--out", metavar="FILE.gif", type=Path, help="default: animation.gif")
    add("--steps", metavar="N", type=int, help="evaluations (default: 72)")
    add("--seed", metavar="N", type=int, help="picks the start and the noise (default: 0)")
    add(
        "--box",
        metavar="B",
        type=float,
        help="start within ±B of the offset (default: the task's BOX, or 5)",
    )
    add(
        "--set",
        metavar="NAME.KEYWORD=VALUE",
        type=_keyword,
        action="append",
        default=[],
        help="fix a hyperparameter with a Python literal; repeat it for several",
    )


def execute(args: argparse.Namespace) -> None:
    from optimizerbench.tools.animate import animate

    hyperparameters: dict[str, dict[str, Any]] = {}
    for name, keyword, value in args.set:
        hyperparameters.setdefault(name, {})[keyword] = value
    flags = {key: getattr(args, key) for key in ("optimizers", "out", "steps", "seed", "box")}
    given = {key: value for key, value in flags.items() if value is not None}
    print(animate(args.function, hyperparameters=hyperparameters, **given))
