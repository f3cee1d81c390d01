"""What each parameter of a network is for. Matrix methods and weight decay go by it."""

import fnmatch
from collections.abc import Mapping
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from optimizerbench.errors import unknown
from optimizerbench.records import Role
from optimizerbench.task.network import Network

_PRODUCTS = ("linear", "bilinear", "conv", "matmul", "__matmul__", "mm", "addmm", "einsum")
_EMBEDDING_WORDS = ("embed", "pos", "token")


class _Products(TorchFunctionMode):
    """Notes the tensors that enter a matrix product or a convolution, in their order."""

    def __init__(self) -> None:
        super().__init__()
        self.factors: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").startswith(_PRODUCTS):
            tensors = [x for x in (*args, *(kwargs or {}).values()) if isinstance(x, Tensor)]
            self.factors += [x if x._base is None else x._base for x in tensors]
        return func(*args, **(kwargs or {}))


def roles_of(network: Network) -> tuple[Role, ...]:
    """Infer the role of each trained parameter, and then apply the file's `ROLES`."""
    with _Products() as products:
        network.loss_of(network.parameters(), 0, again=True)
    matrices = {p for p in network.module.parameters() if p.dim() > 1}
    head = next((x for x in reversed(products.factors) if x in matrices), None)
    tables = _owned(network.module, nn.Embedding | nn.EmbeddingBag)
    gains = _owned(network.module, nn.LayerNorm | nn.RMSNorm)
    multiplied = set(products.factors)

    def inferred(name: str, p: Tensor) -> Role:
        if p.dim() < 2 or p in gains:
            return "vector"
        by_name = any(word in name.rpartition(".")[2].lower() for word in _EMBEDDING_WORDS)
        if p in tables or (by_name and p not in multiplied):
            return "embedding"
        if p is head:
            return "head"
        return "hidden" if p in multiplied or sum(side > 1 for side in p.shape) > 1 else "vector"

    roles = dict(
        zip(network.names, map(inferred, network.names, network.parameters()), strict=True)
    )
    return tuple((roles | _overrides(getattr(network.file, "ROLES", {}), network)).values())


def _owned(module: nn.Module, kinds: Any) -> set[torch.Tensor]:
    return {p for layer in module.modules() if isinstance(layer, kinds) for p in layer.parameters()}


def _overrides(given: Any, network: Network) -> dict[str, Role]:
    """A pattern may match any name of a tied weight, and a later pattern wins."""
    if not isinstance(given, Mapping):
        raise ValueError('expected a dictionary such as {"decoder.*": "head"}')
    first_names = dict(zip(network.parameters(), network.names, strict=True))
    named = dict(network.module.named_parameters(remove_duplicate=False))
    found: dict[str, Role] = {}
    for pattern, role in given.items():
        if role not in get_args(Role):
            raise unknown("role", str(role), get_args(Role))
        matched = [p for name, p in named.items() if fnmatch.fnmatchcase(name, pattern)]
        if not matched:
            raise unknown("parameter", pattern, named)
        # A layer's pattern also matches its bias, which no matrix method could take.
        fitting = [p for p in matched if p.dim() > 1 or role not in ("hidden", "head")]
        found |= {first_names[p]: role for p in fitting if p in first_names}
    return found
