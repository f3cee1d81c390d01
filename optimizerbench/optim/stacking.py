"""Join strategies of the CMA family into one batch, each with its own start, seed and step size."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from optimizerbench.optim.strategy import Strategy


def stacked(strategies: Sequence[Strategy]) -> Strategy:
    """They must be new, of one class, and alike in their other keywords."""
    batch = copy.copy(strategies[0])
    for name in vars(batch):
        setattr(batch, name, _joined([getattr(each, name) for each in strategies]))
    batch._batched = True
    return batch


def _joined(values: Sequence[Any]) -> Any:
    match values[0]:
        case Tensor(ndim=3):  # Only the state of a run has three axes, and the first counts runs.
            return torch.cat(list(values))
        case tuple():
            return tuple(map(_joined, zip(*values, strict=True)))
        case [torch.Generator()]:
            return [generator.clone_state() for (generator,) in values]
    return values[0]
