"""Forms of a network's layers that are faster on a CPU, equal up to rounding."""

from typing import Any

import torch
from numpy.polynomial import Polynomial
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from optimizerbench.engine.replay import images
from optimizerbench.engine.replay.rewrites import polynomial, storing

aten = torch.ops.aten
_LENGTH_AT = {F.scaled_dot_product_attention: -2, F.multi_head_attention_forward: 0}
_LONGEST_PLAIN = 128
"""Over a short sequence, attention's plain formula fuses with its neighbours, and is faster."""
_TANH_IS_ONE = 9.02  # in float32


def _lambert(depth: int) -> tuple[list[float], list[float]]:
    """Return Lambert's continued fraction for tanh(x) / x, as two polynomials in the square."""
    above, below = Polynomial([1]), Polynomial([2 * depth + 1])
    for odd in range(2 * depth - 1, 0, -2):
        above, below = below, odd * below + Polynomial([0, 1]) * above
    return tuple([float(c / below.coef[0]) for c in each.coef] for each in (above, below))  # type: ignore[return-value]


_ABOVE, _BELOW = _lambert(13)


def _tanh(x: Tensor) -> Any:
    if x.dtype != torch.float32:
        return NotImplemented
    fraction = x * polynomial(_ABOVE, x) / polynomial(_BELOW, x)
    return torch.where(x.abs() > _TANH_IS_ONE, x.sign(), fraction)


def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    return aten.mm(a, b) + bias if beta == alpha == 1 else NotImplemented


def _variance_and_mean(
    x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    """Plain sums are faster than Welford's. One that is too long would round, and tip ReLUs."""
    if not dim or correction != 0 or not keepdim:
        return NotImplemented

    def mean(values: Tensor) -> Tensor:
        if not dim[1:]:
            return values.mean(dim, keepdim=True)
        return values.mean(dim[1:], keepdim=True).double().mean(dim[0], keepdim=True).to(x.dtype)

    middle = mean(x)
    return mean((x - middle).square()), middle


DECOMPOSITIONS: dict[Any, Any] = {
    aten.addmm.default: _addmm,
    aten.tanh.default: _tanh,
    aten.var_mean.correction: _variance_and_mean,
}


class Faster(TorchFunctionMode):
    """While a loss is traced, it replaces the calls that it has a faster form for."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LENGTH_AT and args and args[0].shape[_LENGTH_AT[func]] <= _LONGEST_PLAIN:
            with sdpa_kernel(SDPBackend.MATH):
                return func(*args, **kwargs)
        form = _FORMS.get(func)
        found = form(*args, **kwargs) if form else None
        return func(*args, **kwargs) if found is None else found


def _cross_entropy(input: Tensor, target: Tensor, *more: Any, **options: Any) -> Tensor | None:
    ignored = options.pop("ignore_index", -100)
    plain = options.pop("reduction", "mean") == "mean" and not options.pop("label_smoothing", 0)
    plain &= not more and all(value is None for value in options.values())
    if plain and input.dim() == 2 and target.dtype == torch.int64:
        return _CrossEntropy.apply(input, target, ignored)
    return None


class _CrossEntropy(torch.autograd.Function):
    """Takes the exponential of each logit once, for both the loss and its gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor, ignored: int) -> Tensor:
        counted = (target != ignored)[:, None]
        target = target[:, None] * counted
        top = logits.amax(1, keepdim=True)
        odds = (logits - top).exp()
        total = odds.sum(1, keepdim=True)
        ctx.save_for_backward(odds, total, target, counted)
        losses = total.log() - (logits.gather(1, target) - top)
        return losses.where(counted, 0).sum() / counted.sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("this form has no second derivative")
        odds, total, target, counted = ctx.saved_tensors
        hit = torch.arange(odds.shape[1], dtype=torch.int32) == storing()(target.int())
        weight = storing()(counted * scale / counted.sum())
        shares = odds * storing()(weight / total)
        return torch.where(hit, shares - weight, shares), None, None


_FORMS: dict[Any, Any] = {
    F.cross_entropy: _cross_entropy,
    F.conv2d: images.conv2d,
    F.max_pool2d: images.max_pool2d,
}
