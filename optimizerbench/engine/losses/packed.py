"""Gives an optimizer that treats each weight on its own all the weights in one or two vectors.

Its step then makes the same calls once or twice, and not for each of a network's tensors. That is
the same run only if the step is coordinatewise, so every call that it makes to torch is checked.
"""

import collections
import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from optimizerbench.engine import construction, known, methods
from optimizerbench.engine.loop import raise_if_machines_fault
from optimizerbench.engine.losses import kernels
from optimizerbench.engine.losses.network import CompiledNetwork
from optimizerbench.records import Role, Run
from optimizerbench.task import generators

_ARITHMETIC = """
    abs add addcdiv addcmul atan atan2 clamp clamp_max clamp_min clip copy copysign div divide eq
    exp fill ge gt le lerp log log1p logical_and logical_not logical_or lt masked_fill maximum
    minimum mul multiply nan_to_num ne neg pow reciprocal rsqrt sgn sigmoid sign softplus sqrt
    square sub subtract tanh true_divide zero
"""
_OPERATORS = "add and div eq invert mul or pow sub truediv"
_HANDLING = """
    backward clone conj detach double empty_like float full_like is_complex is_floating_point
    ones_like to type_as zeros_like __hash__ _set_grad_enabled _record_function_enter_new
    _record_function_exit _record_function_exit._RecordFunction
"""
_ATTRIBUTES = "data device dtype grad is_cuda is_leaf is_sparse layout requires_grad retains_grad"
_NAMES = {
    *(name + end for name in _ARITHMETIC.split() for end in ("", "_")),
    *(f"__{kind}{name}__" for name in _OPERATORS.split() for kind in ("", "r", "i")),
    *_HANDLING.split(),
    *_ATTRIBUTES.split(),
}
_OF_SEVERAL = {"max": 2, "min": 2, "where": 3}
"""These are coordinatewise with that many arguments, of which the first two are tensors."""
_TRIAL_STEPS = 3


class Coordinatewise(TorchFunctionMode):
    """Refuses any call that could mix coordinates or tell a tensor's shape."""

    _allowed: set[Any] = set()  # noqa: RUF012

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs) if kwargs else func(*args)
        if func not in self._allowed:
            name = getattr(func, "__name__", "")
            name = func.__self__.__name__ if name in ("__get__", "__set__") else name
            if name.removeprefix("_foreach_") in _NAMES:
                self._allowed.add(func)
            elif len(args) == _OF_SEVERAL.get(name) and torch.is_tensor(args[1]):
                pass
            elif _holds_vectors((args, kwargs, result)):
                raise known.Unfit(f"{name} is not coordinatewise")
        return result


def _holds_vectors(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_vectors, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor) and value.numel() > 1


class PackedNetwork(CompiledNetwork):
    """Its parameters are the weights that weight decay acts on and the others, or all in one."""

    def __init__(self, run: Run, device: str) -> None:
        super().__init__(run, device)
        self._line: kernels.Line = self._training.line
        vector = self._line.joined(super().parameters()).detach()
        decay = construction.decay_of(run.entry, construction.keywords_of(run, self))
        self._apart = bool(decay) and run.entry.recipe.spares_decay
        self._sizes = collections.Counter[Role]()
        for index in self._line.order:
            self._sizes[self._pack_of(self.roles[index])] += math.prod(self.shapes[index])
        self._packs = [nn.Parameter(each.clone()) for each in vector.split([*self._sizes.values()])]
        self.roles = tuple(self._sizes)
        self.start, self.shapes = vector, tuple((size,) for size in self._sizes.values())

    def parameters(self) -> Sequence[nn.Parameter]:
        return self._packs

    def _unpacked(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return self._line.views(torch.cat(list(tensors)))

    def loss_of(self, tensors: Sequence[Tensor], draw: int, again: bool = False) -> Tensor:
        with torch._C.DisableTorchFunction():
            return super().loss_of(tensors, draw, again)

    def validate(self, tensors: Sequence[Tensor], function: str = "loss") -> float:
        with torch._C.DisableTorchFunction():
            return super().validate(self._unpacked(tensors), function)

    def passes_trial(self, run: Run) -> bool:
        """Tell whether the first steps are the same for any number of tensors."""
        assert self.task.anatomy
        roles = self.task.anatomy.roles
        try:
            with Coordinatewise():
                packs = dict(zip(self.roles, self._tried(run, self.roles), strict=True))
            expected = torch.stack(self._tried(run, roles))
        except Exception as error:
            raise_if_machines_fault(error)
            return False
        found = torch.stack([packs[self._pack_of(role)] for role in roles])
        return torch.allclose(found, expected, rtol=1e-5, atol=0)

    def _tried(self, run: Run, roles: tuple[Role, ...]) -> list[Tensor]:
        def loss(tensors: Sequence[Tensor]) -> Tensor:
            with torch._C.DisableTorchFunction():
                return torch.stack(list(tensors)).add(1).cos().sum()

        small = copy.copy(self)
        small.roles, small.shapes = roles, ((2,),) * len(roles)
        with torch._C.DisableTorchFunction():
            small._packs = [nn.Parameter(self.start.new_zeros(2)) for _ in roles]
        with generators.seeded(0, self._device), warnings.catch_warnings(action="ignore"):
            method = methods.build(run, small)
            for _ in range(_TRIAL_STEPS):
                method.update(loss)
        return list(small._packs)

    def _pack_of(self, role: Role) -> Role:
        """Return the role that stands for all in a role's pack."""
        return "vector" if self._apart and role not in construction.DECAYED else "hidden"

    def _put(self, tensors: Sequence[Tensor]) -> bool:
        torch.cat([each.detach() for each in tensors], out=self._training.vector)
        return True

    def _gradients(self, vector: Tensor) -> Sequence[Tensor | None]:
        return vector.split_with_sizes([*self._sizes.values()]) if self._packs[1:] else [vector]


def may_be_packed(run: Run) -> bool:
    """Only a library's optimizer is: no check sees a step that goes by a tensor's place in a list,
    unless it does so from the start, and the libraries' are tested for that.
    """
    entry, recipe = run.entry, run.entry.recipe
    by_role = recipe.hidden_only or recipe.hidden_keywords or recipe.groups
    plain = entry.convention.takes in ("params", "params-by-name", "optimizer")
    plain &= entry.convention.gradient == "first" and not entry.convention.matrix_flag
    return plain and entry.code.shipped and not by_role
