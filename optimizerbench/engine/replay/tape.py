"""Runs a CPU kernel on fixed buffers as a flat list of calls, as a CUDA graph does on a GPU.

Inductor's wrapper allocates buffers and makes views around each loop, which for small tensors costs
as much as the loops. Here that is done once. Matrix products go to NumPy, whose BLAS is up to twice
as fast as torch's on small matrices.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
Call = Callable[[], Any]

_LOOPS = "cpp_fused"
"""How Inductor's names for its C++ functions begin."""


def bound(kernel: Any, arguments: Sequence[Tensor]) -> Call:
    """Run a kernel once, and return a function that runs it again on the same tensors."""
    loops = {name: f for name, f in kernel.__globals__.items() if name.startswith(_LOOPS)}
    if not loops or not arguments[0].is_cpu:
        return lambda: kernel(list(arguments))
    recorder = _Recorder()
    names = kernel.__globals__ | {name: recorder.loop(f) for name, f in loops.items()}
    with recorder:
        outputs = types.FunctionType(kernel.__code__, names)(list(arguments))

    @np.errstate(all="ignore")
    def run() -> Any:
        for call in recorder.calls:
            call()
        return outputs

    return run


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def loop(self, function: Callable[..., None]) -> Callable[..., None]:
        def record(*args: Any) -> None:
            self.calls.append(functools.partial(function, *args))
            function(*args)

        return record

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op in (aten.mm.out, aten.bmm.out) and result.dtype in (torch.float32, torch.float64):
            arrays = [each.numpy() for each in (*args, result)]
            self.calls.append(functools.partial(np.matmul, *arrays))
        elif op._schema.is_mutable:
            self.calls.append(functools.partial(op, *args, **kwargs))
        elif not op.is_view:
            call = functools.partial(op, *args, **kwargs)
            self.calls.append(functools.partial(_into, tree_leaves(result), call))
        return result


def _into(buffers: list[Any], call: Call) -> None:
    for buffer, value in zip(buffers, tree_leaves(call()), strict=True):
        if isinstance(buffer, Tensor):
            buffer.copy_(value)
