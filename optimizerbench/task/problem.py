"""What an engine needs of one seed of a task, be it a function or a network."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from optimizerbench.errors import TaskError
from optimizerbench.usercode import source


class Problem(abc.ABC):
    start: Tensor
    """Flat, whatever the parameters' shapes."""
    key: Tensor
    """Seeds all of a run's noise."""
    shapes: tuple[tuple[int, ...], ...]

    @abc.abstractmethod
    def parameters(self) -> Sequence[nn.Parameter]:
        """Return the parameters of one run, at the start."""

    @abc.abstractmethod
    def loss_of(self, tensors: Sequence[Tensor], draw: Any, again: bool = False) -> Tensor:
        """Return the loss of parameters in the task's own shapes.

        `draw` numbers the mini-batch or the noise. With `again`, the evaluation leaves no trace in
        a network's buffers.
        """

    def given(self) -> dict[str, Tensor]:
        """Return the tensors in which one run differs from another, if its steps are recorded."""
        raise NotImplementedError

    def with_given(self, tensors: Mapping[str, Tensor]) -> "Problem":
        raise NotImplementedError

    def losses_of(self, points: Any, draw: int) -> Tensor | None:
        """Return the losses of flat rows, if it has a faster way to them than one by one."""
        return None

    def loss(self, x: Tensor, evaluation: int = 0) -> Tensor:
        """Return the differentiable loss of a flat vector. `evaluation` selects the noise."""
        return self.loss_of(self.split(x), evaluation, again=True)

    def take_blame(self, error: Exception, tensors: Sequence[Tensor]) -> None:
        """Raise the loss's error as the task's, if the point was finite and of the right form."""
        shaped = tuple(tuple(x.shape) for x in tensors) == self.shapes
        if shaped and all(x.dtype == self.start.dtype and x.isfinite().all() for x in tensors):
            raise TaskError(f"the task's loss raised {source.explain(error)}") from error

    def split(self, x: Tensor) -> list[Tensor]:
        """View a flat vector as the task's parameters."""
        if len(self.shapes) == 1:
            return [x if x.shape == self.shapes[0] else x.view(self.shapes[0])]
        parts = x.split([math.prod(shape) for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]
