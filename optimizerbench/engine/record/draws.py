"""Turns torch's random functions into keyed noise, so that each run has a stream of its own.

A generator with a fixed seed is different: a plain loop gets certain numbers from it, and so must a
graph. Those draws are torch's own.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.scalars import Scalar, as_tensor
from optimizerbench.engine.record.tensors import NARROW, untracked
from optimizerbench.task.noise import Noise, fold

_Generator = torch.Generator
_DEFAULT_SEED = _Generator().initial_seed()
IsFixed = Callable[[Any], bool]
"""Tells a fixed seed from one that was drawn."""


class Stream(torch.Generator):
    """Stands in for a generator. Its state is two plain numbers, which a recording can follow."""

    def __new__(cls, device: Any = "cpu") -> "Stream":
        return super().__new__(cls)

    def __init__(self, device: Any = "cpu") -> None:
        self.place = torch.device(device)
        self.manual_seed(_DEFAULT_SEED)

    def manual_seed(self, seed: Any) -> "Stream":
        self.key, self.draws = seed, 0
        return self

    def initial_seed(self) -> Any:
        return self.key

    def get_state(self) -> Any:
        return self.key, self.draws

    def set_state(self, state: Any) -> "Stream":
        self.key, self.draws = state
        return self

    def noise(self, dtype: torch.dtype) -> Noise:
        key = self.key if isinstance(self.key, Tensor) else as_tensor(self.key, torch.int64)
        self.draws += 1
        # The second fold keeps this stream apart from the task's, which starts from the same key.
        key = fold(fold(key, 0), as_tensor(self.draws, torch.int64))
        return Noise(key, torch.promote_types(dtype, torch.float32))


class _Draws(TorchFunctionMode):
    def __init__(self, default: Stream, is_fixed: IsFixed) -> None:
        super().__init__()
        self.default, self._is_fixed = default, is_fixed
        self.used = False
        self._real: dict[Stream, tuple[Any, torch.Generator]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        stream = kwargs.get("generator") or self.default
        if type(stream) is Stream and stream is not self.default and self._is_fixed(stream.key):
            self.used = True
            return self._fixed_draw(func, args, kwargs)
        draw = _DRAWS.get(name.removesuffix("_like").removesuffix("_"))
        if draw is None or type(stream) is not Stream:
            return func(*args, **kwargs)
        self.used = True
        values = {key: value for key, value in kwargs.items() if key not in _NOT_VALUES}
        like, args, values = _template(name, args, values)
        dtype = kwargs.get("dtype") or (like.dtype if isinstance(like, Tensor) else None)
        dtype = dtype or (torch.int64 if name == "randint" else torch.get_default_dtype())
        if dtype in NARROW and draw in (_DRAWS["rand"], _uniform):
            raise Untraceable("it draws uniform numbers in 16 bits, which rounding would skew")
        shape = like.shape if isinstance(like, Tensor) else like
        result = draw(stream.noise(dtype), shape, *args, **values).to(dtype)
        out = like if name.endswith("_") else kwargs.get("out")
        return result if out is None else out.copy_(result)

    def _fixed_draw(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """Draw with a real generator, and give the numbers to the graph as a literal."""
        stream = kwargs["generator"]
        if not stream.draws:
            real = _Generator(stream.place).manual_seed(stream.key)
        elif stream in self._real and self._real[stream][0] == stream.get_state():
            real = self._real[stream][1]
        else:
            raise Untraceable("it draws from a seeded generator from one step to the next")
        stream.draws += 1
        self._real[stream] = stream.get_state(), real
        shaped = func.__name__.endswith(("_", "_like"))
        values = tree_leaves((args[1:] if shaped else args, kwargs))
        if any(isinstance(value, Tensor) or type(value) is Scalar for value in values):
            raise Untraceable("a seeded generator draws from a distribution that varies")

        def draw() -> Tensor:
            given = (torch.empty_like(args[0]), *args[1:]) if shaped else args
            return func(*given, **kwargs | {"generator": real})

        drawn = torch.ops.aten.lift_fresh(untracked(draw))
        return args[0].copy_(drawn) if func.__name__.endswith("_") else drawn


def _template(name: str, args: Any, values: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Split off what gives the result its shape: a tensor or a size."""
    if name.endswith(("_", "_like")) or (name == "bernoulli" and (len(args) > 1 or values)):
        return args[0], args[1:], values
    if "size" in values:
        return values.pop("size"), args, values
    if name in ("rand", "randn"):
        return args[0] if args and isinstance(args[0], list | tuple) else args, (), values
    if isinstance(args[-1] if args else None, list | tuple):
        return args[-1], args[:-1], values
    tensors = [value for value in (*args, *values.values()) if isinstance(value, Tensor)]
    return torch.broadcast_tensors(*tensors)[0], args, values


def _normal(noise: Noise, shape: Any, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
    _require(std >= 0, "a standard deviation of at least 0")
    return noise.normal(shape) * std + mean


def _uniform(noise: Noise, shape: Any, low: Any = 0.0, to: Any = 1.0, **named: Any) -> Tensor:
    low = named.get("from", low)
    _require(low <= to, "bounds in rising order")
    return noise.uniform(shape) * (to - low) + low


def _randint(noise: Noise, shape: Any, *bounds: int, **named: int) -> Tensor:
    *low, high = (*bounds, *(named[key] for key in ("low", "high") if key in named))
    _require(sum(low) < high, "bounds in rising order")
    return noise.integers(high - sum(low), shape) + sum(low)


def _bernoulli(noise: Noise, shape: Any, p: Any = 0.5) -> Tensor:
    _require((p >= 0) & (p <= 1) if isinstance(p, Tensor) else 0 <= p <= 1, "a probability")
    return noise.uniform(shape) < p


def _require(holds: Any, expected: str) -> None:
    """Raise where torch's own function would."""
    if not (holds.all() if isinstance(holds, Tensor) else holds):
        raise RuntimeError(f"a draw expects {expected}")


_NOT_VALUES = {"generator", "dtype", "device", "layout", "memory_format", "requires_grad", "out"}
_DRAWS: dict[str, Any] = {
    "randn": lambda noise, shape: noise.normal(shape),
    "rand": lambda noise, shape: noise.uniform(shape),
    "normal": _normal,
    "uniform": _uniform,
    "randint": _randint,
    "bernoulli": _bernoulli,
}


@contextlib.contextmanager
def keyed_draws(default: Stream, is_fixed: IsFixed = lambda seed: False) -> Iterator[_Draws]:
    """Draw from `default` in place of the global generator, and make new generators streams."""
    with _Draws(default, is_fixed) as draws, mock.patch.object(torch, "Generator", Stream):
        yield draws
