"""Know tensors again: exactly by a digest, or up to rounding by sums.

Both go through a tensor a block at a time, so that a large one is never copied whole.
"""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

_BLOCK = 2**22  # numbers
_SUMS = 16  # for each block
_ROUNDING = 1e-5

Sums = Mapping[str, np.ndarray]
"""By a tensor's name, [n, 2]: the sums of n stretches of it, and of their magnitudes."""


def digest_of(tensors: Mapping[str, Tensor]) -> str:
    """Hash names, dtypes, shapes and values, whatever the device and the layout in memory."""
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(repr((name, str(tensors[name].dtype), tuple(tensors[name].shape))).encode())
        for block in _blocks(tensors[name]):
            hasher.update(block.view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:24]


def sums_of(tensors: Mapping[str, Tensor]) -> Sums:
    return {name: _sums(tensor) for name, tensor in tensors.items()}


def differing(one: Sums, other: Sums) -> list[str]:
    """Return the tensors that differ by more than another processor or thread count explains."""
    return [
        name
        for name in {**one, **other}
        if name not in one
        or name not in other
        or one[name].shape != other[name].shape
        or (np.abs(one[name] - other[name]) > _ROUNDING * one[name].max(initial=0)).any()
    ]


def _sums(tensor: Tensor) -> np.ndarray:
    parts = (part for block in _blocks(tensor) for part in block.chunk(_SUMS))
    reals = (torch.view_as_real(part) if part.is_complex() else part for part in parts)
    finite = (part.double().nan_to_num(0, 0, 0) for part in reals)
    return np.array([(part.sum().item(), part.abs().sum().item()) for part in finite])


def _blocks(tensor: Tensor) -> Iterator[Tensor]:
    """Yield flat blocks on the CPU. Those of a contiguous tensor there are views."""
    tensor = torch.atleast_1d(tensor.detach())
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse().coalesce()
        yield from _blocks(sparse.indices())
        yield from _blocks(sparse.values())
    elif tensor.numel():
        for rows in tensor.split(max(1, _BLOCK // tensor[0].numel())):
            block = rows.resolve_conj().resolve_neg().contiguous().cpu()
            yield from block.as_strided([block.numel()], [1]).split(_BLOCK)
