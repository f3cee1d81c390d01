"""The bytes that an optimizer keeps, wherever it keeps them."""

import gc
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from optimizerbench.engine.loop import Loop
from optimizerbench.engine.methods import Method
from optimizerbench.task import Network, Problem

_NOT_ITS_OWN = (type, types.ModuleType, types.FrameType, Loop, Method, Problem)


def state_bytes(method: Method, problem: Problem, keeps_grad: bool) -> int:
    """Count the tensors and arrays that it can reach, each buffer once, but not the model's.

    `optimizer.state` alone would miss inner optimizers, averages and ask-and-tell methods.
    """
    model = [*method.params]
    if isinstance(problem, Network):
        model += problem.untrained().values()
    gradients = [p.grad for p in method.params if p.grad is not None]
    held = dict(_buffers([method.optimizer, method.own_step, *gradients]))
    for tensor in model if keeps_grad else [*model, *gradients]:
        held.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(held.values())


def _buffers(roots: Iterable[Any]) -> Iterator[tuple[int, int]]:
    """Yield the address and the size of each buffer."""
    waiting, seen = list(roots), {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, _NOT_ITS_OWN):
            continue
        seen[id(value)] = value  # Kept alive, so that no other object takes its id.
        if isinstance(value, Tensor):
            storage = value.untyped_storage()
            yield storage.data_ptr(), storage.nbytes()
            waiting += vars(value).values()
        elif isinstance(value, np.ndarray) and value.base is None:
            yield value.ctypes.data, value.nbytes
        elif isinstance(value, np.ndarray):
            waiting.append(value.base)
        elif isinstance(value, types.FunctionType):  # Its globals lead to the whole program.
            waiting += value.__closure__ or ()
        else:
            waiting += gc.get_referents(value)
