"""A run on a network: the loop, with the validation loss measured along the way."""

import contextlib
import dataclasses
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from optimizerbench.engine import construction, methods
from optimizerbench.engine.loop import Loop, raise_if_machines_fault
from optimizerbench.records import EngineName, Result, Run, validation_steps
from optimizerbench.task import Network, problem_of

_TRIAL_STEPS = 8
_WHOLE_UPDATES = ("step", "fused-backward", "ask-tell")
"""Calls that the end of the budget cannot leave halfway, with the parameters at a trial point."""


def train(
    run: Run,
    network: Network,
    engine: EngineName,
    device: str,
    method: methods.Method | None = None,
    why: str = "",
) -> Result:
    """Train with the run's optimizer, or with a `method` that stands for it."""
    training = _Training(run if method else as_it_can_be_given(run, device), network, method)
    # The fused attention kernels have no second derivative, which a user's own step may take.
    convention, users = run.entry.convention, not run.entry.code.shipped
    twice = convention.gradient == "create-graph" or (users and convention.takes == "module")
    with sdpa_kernel(SDPBackend.MATH) if twice else contextlib.nullcontext():
        training.drive()
    validation = np.full(len(training.marks), np.inf, run.dtype)
    with np.errstate(over="ignore"):
        validation[: len(training.validation)] = training.validation
    return training.result(engine, device, why, validation=validation, metric=training.metric)


def started(run: Run, network: Network) -> methods.Method | None:
    """Return a run's optimizer as it is constructed, or None if that raises."""
    loop = Loop(dataclasses.replace(run, steps=0), network)
    loop.drive()
    return None if loop.message else loop.method


def as_it_can_be_given(run: Run, device: str) -> Run:
    """Spare nothing from the weight decay of an optimizer that cannot take two parameter groups.

    One that reads only its first group would leave the others untrained, without a word.
    """
    entry = run.entry
    given = {**entry.defaults, **dict(entry.fixed), **dict(run.setting)}
    if entry.code.shipped or not given.get("weight_decay"):
        return run
    network = problem_of(run.task, run.seed, run.dtype, device)
    trial = Loop(
        dataclasses.replace(run, steps=_TRIAL_STEPS, schedule="constant", warmup=0), network
    )
    trial.drive()
    assert run.task.anatomy
    tensors = zip(
        run.task.anatomy.roles, network.parameters(), network.split(network.start), strict=True
    )
    unmoved = [p.equal(start) for role, p, start in tensors if role not in construction.DECAYED]
    if not trial.message and not all(unmoved):
        return run
    recipe = dataclasses.replace(entry.recipe, spares_decay=False)
    return dataclasses.replace(run, entry=dataclasses.replace(entry, recipe=recipe))


class _Training(Loop):
    finishes_last_update = True

    def __init__(self, run: Run, network: Network, method: methods.Method | None) -> None:
        super().__init__(run, network)
        self._given = method
        self.marks, self.metric = validation_steps(run.steps), math.nan
        self.validation: list[float] = []
        self._network = network
        self._before_update: Tensor | None = None

    def built(self) -> methods.Method:
        return self._given or super().built()

    def goes_on(self) -> bool:
        self._validate()
        if self.method.own_step or self.run.entry.convention.call not in _WHOLE_UPDATES:
            self._before_update = methods.flat(self.method.params)
        return True

    def cut_short(self) -> None:
        if self._before_update is not None:
            with torch.no_grad():
                before = self._network.split(self._before_update)
                torch._foreach_copy_(list(self.method.params), before)
        self._validate()

    def _validate(self) -> None:
        """An update of many evaluations may pass several marks, which then share one loss."""
        due = sum(mark <= len(self.losses) for mark in self.marks) - len(self.validation)
        if not due:
            return
        last = len(self.validation) + due == len(self.marks)
        if self.run.tuning and not last:
            self.validation += [math.nan] * due
            return
        point = self.method.delivered()
        try:
            self.validation += [self._network.validate(point)] * due
            if last and not self.run.tuning and hasattr(self._network.file, "metric"):
                self.metric = self._network.validate(point, "metric")
        except Exception as error:
            raise_if_machines_fault(error)
            self._network.take_blame(error, point)
            raise
