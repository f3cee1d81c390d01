"""Every way to drive an optimizer, behind one interface that both engines use."""

import abc
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from optimizerbench.engine import construction, known, schedules
from optimizerbench.records import Run
from optimizerbench.task import Instance, Problem
from optimizerbench.usercode import source

Evaluate = Callable[..., Tensor]
"""Spends one evaluation on the given parameters, and returns the loss, which may be given too."""

Observe = Callable[[Sequence[Tensor], Callable[[], tuple[Tensor, Tensor]]], Tensor]
"""An engine's part in an evaluation. It gets the point, and a function that gives the loss there
and the loss that the history keeps. It returns the first."""

_AVERAGES = (("eval", "train"), ("backup_and_load_cache", "clear_and_load_backup"))
"""Pairs of methods that put an optimizer's average in the parameters, and take it out again."""


class Method(abc.ABC):
    optimizer: Any
    params: Sequence[Tensor] = ()
    """The parameters that it moves. Ask-and-tell methods have none."""
    evaluations: Any = 0
    updates: Any = 0
    own_step: construction.OwnStep | None = None
    paired = False
    """Its updates are the two halves of antithetic pairs."""

    @abc.abstractmethod
    def update(self, evaluate: Evaluate) -> None:
        """Spend one evaluation or more, and move."""

    @abc.abstractmethod
    def master(self) -> Sequence[Tensor] | None:
        """Return the unperturbed parameters, or None if they are the evaluated ones."""

    @abc.abstractmethod
    def delivered(self) -> Sequence[Tensor]:
        """Return the parameters that a user would keep if training ended here."""

    @property
    def draw(self) -> Any:
        """The number of the mini-batch or noise that all evaluations of this update meet."""
        return self.updates // 2 if self.paired else self.updates


def build(run: Run, problem: Problem) -> Method:
    """Construct an optimizer at a problem's start."""
    return (AskTell if run.entry.convention.call == "ask-tell" else Stepper)(run, problem)


def advance(
    method: Method, run: Run, problem: Problem, observe: Observe, apply: Any = operator.call
) -> None:
    """Make one update. The recorder gives its own way to `apply` a function to a count."""
    again = False

    def evaluate(point: Sequence[Tensor], given: Tensor | None = None) -> Tensor:
        def losses() -> tuple[Tensor, Tensor]:
            nonlocal again
            loss = problem.loss_of(point, method.draw, again) if given is None else given
            method.evaluations, again = method.evaluations + 1, True
            if run.measure != "master" or (master := method.master()) is None:
                return loss, loss
            with torch.no_grad():
                return loss, problem.loss_of(master, method.draw, True)

        return observe(point, losses)

    factor = schedules.factor_of(run)
    share = factor and apply(factor, method.evaluations)
    with schedules.scaled(method.optimizer, share, run.entry):
        method.update(evaluate)
    method.updates += 1


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def position(method: Method) -> Tensor | None:
    """Return where an optimizer stands, as a flat vector, or None if it does not tell."""
    held = method.master() or method.params
    return flat(held) if held else None


class Stepper(Method):
    """A `torch.optim.Optimizer`."""

    def __init__(self, run: Run, problem: Problem) -> None:
        self.convention, self._is_library = run.entry.convention, run.entry.code.shipped
        self.params = problem.parameters()
        self.optimizer, self.own_step = construction.construct(run, problem, self.params)
        if not self.own_step and not hasattr(self.optimizer, "step"):
            raise TypeError(f"it gives a {type(self.optimizer).__name__}, which has no step()")
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()
        if hasattr(self.optimizer, "master_parameters"):
            self.paired = bool(getattr(self.optimizer, "defaults", {}).get("antithetic"))

    def update(self, evaluate: Evaluate) -> None:
        def closure() -> Tensor:
            self._clear()
            with torch.set_grad_enabled(self.convention.gradient != "none"):
                loss = evaluate(self.params)
            self._backward(loss)
            return loss

        if self.own_step:  # It clears the gradients itself, or keeps them.
            self.own_step(lambda: evaluate(self.params))
            return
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

    def master(self) -> Sequence[Tensor] | None:
        read = getattr(self.optimizer, "master_parameters", None)
        if read is None:
            return None
        # They come in the order of its groups.
        groups = getattr(self.optimizer, "param_groups", [{"params": self.params}])
        masters = dict(zip((p for group in groups for p in group["params"]), read(), strict=True))
        return [masters[p] for p in self.params]

    @torch.no_grad()
    def delivered(self) -> Sequence[Tensor]:
        for names in _AVERAGES:
            enter, leave = (getattr(self.optimizer, name, None) for name in names)
            if callable(enter) and callable(leave):
                before = [p.clone() for p in self.params]
                enter()
                average = [p.clone() for p in self.params]
                leave()
                torch._foreach_copy_(list(self.params), before)  # The way back rounds.
                return average
        return self.master() or self.params

    def _clear(self) -> None:
        if not self.convention.keeps_grad:
            for p in self.params:
                p.grad = None

    def _backward(self, loss: Tensor) -> None:
        if self.convention.gradient == "first" and self._is_library:
            known.backward(loss, self.params)
        elif self.convention.gradient == "first":  # A hook on a node of autograd cannot be seen.
            loss.backward()
        elif self.convention.gradient == "create-graph":
            found = torch.autograd.grad(loss, self.params, create_graph=True, allow_unused=True)
            for p, gradient in zip(self.params, found, strict=True):
                p.grad = gradient


class AskTell(Method):
    """An object with `ask()`, which gives a point or rows of them, and `tell([points,] losses)`."""

    def __init__(self, run: Run, problem: Problem) -> None:
        self.problem, self._best = problem, problem.start
        keywords = construction.keywords_of(run, problem)
        if "bounds" in run.entry.defaults and isinstance(problem, Instance):
            keywords.setdefault("bounds", problem.bounds)
        self.optimizer = source.load(run.entry.code)(problem.start.clone(), **keywords)
        named = inspect.signature(self.optimizer.tell).parameters.values()
        self.told_points = sum(p.default is p.empty for p in named) > 1

    @torch.no_grad()
    def update(self, evaluate: Evaluate) -> None:
        points = self.optimizer.ask()
        if torch.as_tensor(points[0]).dim():
            given = self.problem.losses_of(points, self.draw)
            pairs = zip(points, [None] * len(points) if given is None else given, strict=True)
            losses = torch.stack([evaluate(self._parameters(x), loss) for x, loss in pairs])
            self._best = flat(self._parameters(points[int(losses.argmin())]))
        else:
            losses = evaluate(self._parameters(points))
            self._best = flat(self._parameters(points))
        told = losses if isinstance(points, Tensor) else losses.tolist()
        self.optimizer.tell(*([points] if self.told_points else []), told)

    def master(self) -> Sequence[Tensor] | None:
        mean = getattr(self.optimizer, "mean", None)
        return None if mean is None else self._parameters(mean)

    def delivered(self) -> Sequence[Tensor]:
        """Without a mean, that is the best point of its last update."""
        return self.master() or self.problem.split(self._best)

    def _parameters(self, point: Any) -> list[Tensor]:
        return self.problem.split(torch.as_tensor(point).to(self.problem.start))
