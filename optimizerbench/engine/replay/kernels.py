"""Makes a stage callable on a block of runs, compiled or op by op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from optimizerbench.engine.replay.stages import Stage

Kernel = Callable[[list[Tensor]], Any]
"""Takes a stage's arguments, with the runs along the first dimension. It may empty the list."""


def batched(stage: Stage) -> Callable[..., tuple[()]]:
    """Return the stage over all runs at once."""
    module = fx.GraphModule(torch.nn.Module(), stage.graph)
    mapped = torch.vmap(module, in_dims=tuple(None if shared else 0 for shared in stage.shared))
    return lambda *args: _store(stage, args, mapped(*args))


class Interpreted(functools.partial[Any]):
    """Marks a kernel that runs op by op. An op may wait for the GPU, so no CUDA graph holds it."""


def interpreted(stage: Stage, device: str) -> Kernel:
    """Return a kernel that needs no compiling, for a stage that seldom runs."""
    if device != "cpu":
        together = batched(stage)
        return Interpreted(lambda args: together(*args))
    forward = fx.GraphModule(torch.nn.Module(), stage.graph).forward

    def kernel(args: list[Tensor]) -> None:
        # Run by run, since ATen's rounding depends on where in a batch a number lies.
        count = len(args[stage.targets[0]])
        columns = [
            [a] * count if s else a.unbind() for a, s in zip(args, stage.shared, strict=True)
        ]
        for row in zip(*columns, strict=True):
            _store(stage, row, forward(*row))

    return kernel


def _store(stage: Stage, args: Sequence[Tensor], results: Sequence[Tensor]) -> tuple[()]:
    output = stage.graph.output_node().args[0]
    # A result that is an argument, or a view of one, could be overwritten before it is stored.
    results = [r.clone() if _is_alias(n) else r for r, n in zip(results, output, strict=True)]  # type: ignore[arg-type]
    for target, result in zip(stage.targets, results, strict=True):
        args[target].copy_(result)
    return ()


def _is_alias(node: fx.Node) -> bool:
    return not isinstance(node.target, torch._ops.OpOverload) or node.target.is_view
