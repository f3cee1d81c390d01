"""Every way to drive an optimizer, behind one interface that both engines use."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from optimizerbench.records import Code, Entry, SameAs
from optimizerbench.task import Instance
from optimizerbench.usercode import source

Evaluate = Callable[[Sequence[Tensor]], Tensor]
"""Spends one evaluation on the given parameters, and returns the loss."""


class Method(Protocol):
    optimizer: Any
    params: Sequence[Tensor]
    """The parameters that it moves. Ask-and-tell methods have none."""

    def update(self, evaluate: Evaluate) -> None:
        """Spend one evaluation or more, and move."""

    def master(self) -> Sequence[Tensor] | None:
        """Return the unperturbed parameters, or None if they are the evaluated ones."""


def build(entry: Entry, setting: Mapping[str, Any], problem: Instance) -> Method:
    """Construct an optimizer at a problem's start."""
    keywords = {**dict(entry.fixed), **setting}
    for name, value in keywords.items():
        if isinstance(value, Code):
            keywords[name] = source.load(value)
        elif isinstance(value, SameAs):
            keywords[name] = keywords.get(value.keyword, entry.defaults[value.keyword])
    kind = AskTell if entry.convention.call == "ask-tell" else Stepper
    return kind(entry, keywords, problem)


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def position(method: Method) -> Tensor | None:
    """Return where an optimizer stands, as a flat vector, or None if it does not tell."""
    held = method.master() or method.params
    return flat(held) if held else None


class Stepper:
    """A `torch.optim.Optimizer`."""

    def __init__(self, entry: Entry, keywords: dict[str, Any], problem: Instance) -> None:
        self.convention = entry.convention
        self.params: Sequence[Tensor] = [
            torch.nn.Parameter(part.clone()) for part in problem.split(problem.start)
        ]
        self.optimizer = self._construct(source.load(entry.code), keywords)
        if not hasattr(self.optimizer, "step"):
            raise TypeError(f"it gives a {type(self.optimizer).__name__}, which has no step()")
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()

    def _construct(self, make: Any, keywords: dict[str, Any]) -> Any:
        flag = self.convention.matrix_flag
        params = [{"params": [p], flag: p.dim() > 1} if flag else p for p in self.params]
        match self.convention.takes:
            case "params":
                return make(params, **keywords)
            case "params-by-name":
                return make(params=params, **keywords)
            case "module":
                return make(torch.nn.ParameterList(self.params), **keywords)
            case "module-and-params":
                return make(torch.nn.ParameterList(self.params), params, **keywords)

    def update(self, evaluate: Evaluate) -> None:
        def closure() -> Tensor:
            self._clear()
            with torch.set_grad_enabled(self.convention.gradient != "none"):
                loss = evaluate(self.params)
            self._backward(loss)
            return loss

        match self.convention.call:
            case "step":
                closure()
                self.optimizer.step()
            case "closure":
                self.optimizer.step(closure)
            case "step-closure":
                closure()
                self.optimizer.step(closure)
            case "fused-backward":
                self.optimizer.fused_backward(evaluate(self.params), self.optimizer.lr)
        self._clear()

    def _clear(self) -> None:
        if not self.convention.keeps_grad:
            for p in self.params:
                p.grad = None

    def _backward(self, loss: Tensor) -> None:
        if self.convention.gradient == "first":
            loss.backward()
        elif self.convention.gradient == "create-graph":
            gradients = torch.autograd.grad(loss, self.params, create_graph=True)
            for p, gradient in zip(self.params, gradients, strict=True):
                p.grad = gradient

    def master(self) -> Sequence[Tensor] | None:
        read = getattr(self.optimizer, "master_parameters", None)
        return read() if read else None


class AskTell:
    """An object with `ask()`, which gives a point or rows of them, and `tell([points,] losses)`."""

    def __init__(self, entry: Entry, keywords: dict[str, Any], problem: Instance) -> None:
        self.problem = problem
        self.params: Sequence[Tensor] = ()
        bounds = {"bounds": problem.bounds} if "bounds" in entry.defaults else {}
        self.optimizer = source.load(entry.code)(problem.start.clone(), **bounds | keywords)
        named = inspect.signature(self.optimizer.tell).parameters.values()
        self.told_points = sum(p.default is p.empty for p in named) > 1

    @torch.no_grad()
    def update(self, evaluate: Evaluate) -> None:
        points = self.optimizer.ask()
        if torch.as_tensor(points[0]).dim():
            losses = torch.stack([evaluate(self._parameters(point)) for point in points])
        else:
            losses = evaluate(self._parameters(points))
        told = losses if isinstance(points, Tensor) else losses.tolist()
        self.optimizer.tell(*([points] if self.told_points else []), told)

    def master(self) -> Sequence[Tensor] | None:
        mean = getattr(self.optimizer, "mean", None)
        return None if mean is None else self._parameters(mean)

    def _parameters(self, point: Any) -> list[Tensor]:
        return self.problem.split(torch.as_tensor(point).to(self.problem.start))


def measured(
    method: Method, problem: Instance, point: Sequence[Tensor], evaluation: Any, measure: str
) -> tuple[Tensor, Tensor]:
    """Return the loss at a point, and the loss that the history keeps for it."""
    loss = problem.loss_of(point, evaluation)
    master = method.master() if measure == "master" else None
    with torch.no_grad():
        return loss, loss if master is None else problem.loss_of(master, evaluation)
