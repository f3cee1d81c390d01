"""Minimise a task or your own function with CMA-ES."""

import argparse
import inspect
import sys
from pathlib import Path

from optimizerbench.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cost", metavar="TASK|FILE.py:FUNCTION", nargs="?", help="default: ackley")
    add(
        "--dim",
        metavar="N",
        type=int,
        help="the length of the vector (default: the task's DIM, or 10)",
    )
    add("--bounds", metavar=("LOW", "HIGH"), nargs=2, type=float, help="default: -10 10")
    add("--method", help="cma-es (default), sep-cma-es or lm-ma-es")
    add("--generations", metavar="N", type=int, help="default: 300")
    add("--population", metavar="N", type=int, help="default: 10 * (4 + round(3 ln dim))")
    add("--sigma", type=float, help="the first step size (default: 0.3 times the box's width)")
    add("--start", metavar="X", nargs="+", type=float, help="default: uniform in the box")
    add("--seed", metavar="N", type=int, help="default: 0")
    add("--array", help="what the function takes: auto (default), numpy or torch")
    add("--dtype", help="float64 (default) or float32")
    add("--plot", metavar="FILE", type=Path, help="plot the best cost (.png, .svg, .pdf)")


def execute(args: argparse.Namespace) -> int:
    from optimizerbench.tools.minimize import CostError, Minimum, minimize

    if args.plot:
        _check_plot(args.plot)
    accepted = inspect.signature(minimize).parameters
    options = {name: v for name, v in vars(args).items() if name in accepted and v is not None}
    best, code, message = Minimum(), 0, ""

    def show(so_far: Minimum) -> None:
        nonlocal best
        best = so_far
        print(f"generation {len(best.history)}: best cost {best.cost:.6g}", flush=True)

    try:
        minimize(**options, callback=show)
    except CostError as error:
        best, code, message = error.best, 1, str(error)
    except KeyboardInterrupt:
        code, message = 130, "interrupted"
    if best.point is None and not code:
        code, message = 1, "every cost was NaN or infinite"
    if best.point is not None:
        print(f"best point: {best.point.tolist()}\nbest cost: {best.cost!r}")
    print(f"evaluations: {best.evaluations}")
    if args.plot and best.history:
        best.plot(args.plot)
    if code:
        print(f"optimizerbench: {message}", file=sys.stderr)
    return code


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot plot to {path}: the name must end in .png, .svg or .pdf")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"cannot plot to {path}: it must be a file in a folder that exists")
