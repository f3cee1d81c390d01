"""Runs a CPU kernel on fixed buffers as a flat list of calls, as a CUDA graph does on a GPU.

Inductor's wrapper allocates buffers and makes views around each loop, which for small tensors costs
as much as the loops. Here that is done once. Matrix products go to NumPy, whose BLAS is up to twice
as fast as torch's on small matrices.
"""

import collections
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
_BUFFERS = ("clear", "empty_strided_cpu", "reinterpret_tensor", "torch")


def bound(kernel: Any, arguments: Sequence[Tensor]) -> Call:
    """Return a function that runs a kernel on these tensors. Its first call makes the tape."""
    if not (arguments[0].is_cpu and _loops(kernel)):
        return lambda: kernel(list(arguments))
    calls: list[Call] = []
    outputs = None

    @np.errstate(all="ignore")
    def run() -> Any:
        nonlocal outputs
        for call in calls:
            call()
        if not calls:
            with _Recorder() as recorder:
                loops = {name: recorder.loop(loop) for name, loop in _loops(kernel).items()}
                outputs = _with(kernel, loops)(list(arguments))
            calls.extend(recorder.calls)
        return outputs

    return run


class Stages:
    """Binds the kernels of stages without running them. A kernel's calls share their scratch."""

    def __init__(self) -> None:
        self._scratch: dict[Any, list[Tensor]] = collections.defaultdict(list)

    def calls(self, kernel: Any, arguments: list[Tensor]) -> list[Call]:
        loops = _loops(kernel)
        if not loops or not all(map(_is_plain, kernel.__code__.co_names)):
            return [lambda: kernel(arguments[:])]
        calls: list[Call] = []
        scratch, made = self._scratch[kernel], iter(self._scratch[kernel][:])

        def allocate(*args: Any) -> Tensor:
            if (buffer := next(made, None)) is None:
                scratch.append(buffer := kernel.__globals__["empty_strided_cpu"](*args))
            return buffer

        def note(loop: Any, *args: Any) -> None:
            calls.append(functools.partial(loop, *args))

        names = {name: functools.partial(note, loop) for name, loop in loops.items()}
        _with(kernel, names | {"empty_strided_cpu": allocate})(arguments[:])
        return calls


def _loops(kernel: Any) -> dict[str, Any]:
    names = getattr(kernel, "__globals__", {})
    return {name: loop for name, loop in names.items() if name.startswith(_LOOPS)}


def _is_plain(name: str) -> bool:
    """Tell whether a name in a wrapper is that of a loop, a buffer's making, or a dtype."""
    is_dtype = isinstance(getattr(torch, name, None), torch.dtype)
    return is_dtype or name.startswith(_LOOPS) or name in _BUFFERS


def _with(kernel: Any, names: dict[str, Any]) -> Any:
    return types.FunctionType(kernel.__code__, kernel.__globals__ | names)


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
        if op in (aten.mm.out, aten.bmm.out) and args[0].dtype in (torch.float32, torch.float64):
            arrays = [each.numpy() for each in (*args, kwargs["out"])]
            self.loop(np.matmul)(*arrays)  # The first call must round as the later ones do.
            return kwargs["out"]
        result = op(*args, **kwargs)
        if op._schema.is_mutable:
            self.calls.append(functools.partial(op, *args, **kwargs))
        elif not op.is_view:
            call = functools.partial(op, *args, **kwargs)
            self.calls.append(functools.partial(_into, tree_leaves(result), call))
        return result


def _into(buffers: list[Any], call: Call) -> None:
    for buffer, value in zip(buffers, tree_leaves(call()), strict=True):
        if isinstance(buffer, Tensor):
            buffer.copy_(value)
