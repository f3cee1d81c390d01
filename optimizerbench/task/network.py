"""One seed of a training task: a module at its own initialisation, its batches and its dropout."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from optimizerbench.records import Code, TaskRecord, digest
from optimizerbench.task import generators
from optimizerbench.task.examples import Epochs, Examples, mapped
from optimizerbench.task.instance import instance
from optimizerbench.task.problem import Problem
from optimizerbench.usercode import source

SETS = ("training", "validation")


class Network(Problem):
    """It serves one run, which moves the module's own parameters.

    The global generators go on from where `model()` left them, as in a plain loop, but whatever the
    optimizer draws is kept out of that stream.
    """

    def __init__(self, task: TaskRecord, seed: int, dtype: str, device: str) -> None:
        self.task, self.file = task, source.load(task.code)
        self._dtype, self._device = getattr(torch, dtype), device
        self.training_set, self._validation_set = sets_of(task.code)
        self._epochs = Epochs(self.training_set, self.file.BATCH_SIZE, seed)
        with generators.seeded(seed, device), source.running(task.code):
            self.module = self._made(self.file.model())
            self.stream = generators.Stream(device)
        self._draw, self._batch = -1, None
        self._holder = _Holder(self.module)
        trained = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        self.names, self._own = list(trained), list(trained.values())
        self.roles = task.anatomy.roles if task.anatomy else ()
        self.shapes = tuple(tuple(p.shape) for p in self._own)
        self.start = torch.cat([p.detach().flatten() for p in self._own] or [torch.empty(0)])
        self.key = torch.tensor(int(digest(task.function, seed), 16) % 2**31, device=device)

    def parameters(self) -> Sequence[nn.Parameter]:
        return self._own

    def untrained(self) -> dict[str, Tensor]:
        """Return the frozen parameters and the buffers."""
        trained = set(self._own)
        frozen = {name: p for name, p in self.module.named_parameters() if p not in trained}
        return frozen | dict(self.module.named_buffers())

    def batch(self, draw: int) -> Any:
        with source.running(self.task.code):
            return self._placed(self._epochs.batch(draw))

    def validation_batch(self) -> Any:
        with source.running(self.task.code):
            return self._placed(next(self._validation_set.in_order(self.file.BATCH_SIZE))[0])

    def loss_of(self, tensors: Sequence[Tensor], draw: int, again: bool = False) -> Tensor:
        if fresh := draw != self._draw:
            self._draw, self._batch = draw, self.batch(draw)
        with self.stream.drawing(fresh):
            return self.training_loss(tensors, self._batch, again)

    def training_loss(self, tensors: Sequence[Tensor], batch: Any, again: bool) -> Tensor:
        with self._buffers_kept() if again else contextlib.nullcontext():
            # An update may evaluate twice, and a loss may change its batch in place.
            return self.call("loss", tensors, mapped(torch.clone, batch))

    def validation_loss(self, tensors: Sequence[Tensor], batch: Any) -> Tensor:
        return self.call("loss", tensors, batch)

    def validate(self, tensors: Sequence[Tensor], function: str = "loss") -> float:
        """Return the mean of `loss` or `metric` over the validation set, in eval mode."""
        total, batches = 0.0, self._validation_set.in_order(self.file.BATCH_SIZE)
        of = self.validation_loss if function == "loss" else functools.partial(self.call, function)
        with (
            torch.no_grad(),
            generators.seeded(0, self._device),
            _evaluating(self.module),
            source.running(self.task.code),
        ):
            for batch, count in batches:
                total += count * float(of(tensors, self._placed(batch)))
        mean = total / self._validation_set.count
        return mean if math.isfinite(mean) or function != "loss" else math.inf

    def call(
        self, function: str, tensors: Sequence[Tensor], batch: Any, untrained: Sequence[Tensor] = ()
    ) -> Tensor:
        """Call one of the file's functions, with other tensors in the module for the while."""
        call = source.watched(self.task.code, getattr(self.file, function))
        if tensors is self._own:
            return call(self.module, batch)
        names = [*self.names, *self.untrained()]
        held = {f"model.{name}": x for name, x in zip(names, [*tensors, *untrained], strict=False)}
        return torch.func.functional_call(self._holder, held, (call, batch))

    def _made(self, module: Any) -> nn.Module:
        if not isinstance(module, nn.Module):
            raise TypeError(f"model() must return an nn.Module, not a {type(module).__name__}")
        if any(map(nn.parameter.is_lazy, module.parameters())):
            with torch.no_grad(), _evaluating(module):
                self.file.loss(module, _cast(self._epochs.batch(0), torch.float32, "cpu"))
        # A loaded model often comes in eval mode. One in training mode may have frozen a layer.
        module = (module if module.training else module.train()).to(self._device)
        return module.double() if self._dtype == torch.float64 else module.float()

    def _placed(self, batch: Any) -> Any:
        return _cast(batch, self._dtype, self._device)

    @contextlib.contextmanager
    def _buffers_kept(self) -> Iterator[None]:
        before = [buffer.clone() for buffer in self.module.buffers()]
        yield
        for buffer, saved in zip(self.module.buffers(), before, strict=False):
            buffer.data = saved  # Autograd may still need the tensor that was there.


class _Holder(nn.Module):
    """`functional_call` calls a module, and a task's loss is a function of one."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Any, batch: Any) -> Tensor:
        return function(self.model, batch)


def problem_of(task: TaskRecord, seed: int, dtype: str = "float32", device: str = "cpu") -> Problem:
    """Return one seed of a task of either kind, untouched by earlier runs."""
    if keeps_state(task, dtype):
        source.renew(task.code)
    return (Network if task.anatomy else instance)(task, seed, dtype, device)


@functools.lru_cache(maxsize=64)
def keeps_state(task: TaskRecord, dtype: str) -> bool:
    """Tell whether a task changes one of its variables when it is evaluated a second time.

    The first time may fill a cache, which does no harm.
    """
    if task.code.shipped:
        return False

    def evaluate() -> None:
        problem = (Network if task.anatomy else instance)(task, 0, dtype, "cpu")
        problem.loss_of(problem.parameters(), 0)

    with contextlib.suppress(Exception):  # What it raises is reported where a run meets it.
        evaluate()
        file = source.load(task.code)
        undo = source.undo_of(task.code, (file.loss, getattr(file, "model", None)))
        evaluate()
        return bool(undo())
    return False


def sets_of(code: Code) -> tuple[Examples, Examples]:
    """Return the training set and the validation set. All runs of a process share them."""
    # The key may yet change with the data, and must not make them load again.
    return source.once(code, _made_sets, dataclasses.replace(code, digest=""))


def _made_sets(code: Code) -> tuple[Examples, Examples]:
    file = source.load(code)  # It may seed the global generators as it is executed.
    with generators.seeded(0), source.running(code):
        given = file.datasets()
        if not isinstance(given, tuple | list) or len(given) != len(SETS):
            raise ValueError("it must return two sets, (train, validation)")
        train, validation = map(_examples, SETS, given)
    return train, validation


def _examples(name: str, data: Any) -> Examples:
    try:
        return Examples(data)
    except ValueError as error:
        raise ValueError(f"the {name} set {error}") from None


def _cast(batch: Any, dtype: torch.dtype, device: str) -> Any:
    return mapped(lambda x: x.to(device, dtype if x.is_floating_point() else None), batch)


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        module.train()
        for layer, training in modes:
            layer.training = training
