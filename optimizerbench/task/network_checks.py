"""Try a training task before any work, and find what is the same for all of its seeds."""

import dataclasses
import math
import time

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from optimizerbench.records import Anatomy, TaskRecord
from optimizerbench.task.checks import calling, check_scalar, fault
from optimizerbench.task.identity import AnyTask
from optimizerbench.task.network import Network, sets_of
from optimizerbench.task.roles import roles_of
from optimizerbench.usercode import source

_TENSOR_SECONDS, _FLOP_SECONDS = 100e-6, 1 / 50e9
_FORWARD_SHARE = 1 / 3
UNKNOWN = Anatomy((), 0.0, 0.0, 0.0, 0)
"""Marks a training task that has yet to be examined."""


def examined(task: AnyTask, dtype: str) -> AnyTask:
    """Raise `InputError` unless a batch gives a finite loss and gradient, and validation works."""
    _check_names(task)
    with calling(task, "datasets"):
        train, validation = sets_of(task.code)
    with calling(task, "model"):
        network, other = (Network(task, 0, dtype, "cpu") for _ in range(2))
    if not network.names:
        raise fault(task, "model", "has no parameter to train")
    if _changing(network) & _changing(other):
        raise fault(task, "model", "must make new layers at each call, or runs would share weights")
    seconds, saved = _check_loss(task, network)
    _check_validation(task, network)
    with calling(task, "loss"), FlopCounterMode(display=False) as counter, torch.enable_grad():
        other.loss_of(other.parameters(), 0).backward()
    with calling(task, "ROLES"), torch.enable_grad():
        roles = roles_of(other)
    estimate = _TENSOR_SECONDS * len(roles) + _FLOP_SECONDS * counter.get_total_flops()
    batches = validation.count / min(network.file.BATCH_SIZE, train.count)
    data = sum(x.nbytes for each in (train, validation) for x in each.tensors().values())
    anatomy = Anatomy(roles, estimate, seconds, _FORWARD_SHARE * batches, saved + data)
    return dataclasses.replace(task, dim=len(network.start), shapes=network.shapes, anatomy=anatomy)


def _check_names(task: TaskRecord) -> None:
    file = source.load(task.code)
    for name in ("model", "datasets", "loss", *["metric"] * hasattr(file, "metric")):
        found = getattr(file, name, None)
        if not callable(found) or isinstance(found, torch.nn.Module):
            raise fault(task, name, "must be a function of a training task")
    size = getattr(file, "BATCH_SIZE", None)
    if type(size) is not int or size < 1:
        raise fault(task, "BATCH_SIZE", f"must be a whole number above 0, not {size!r}")


def _changing(network: Network) -> set[Tensor]:
    return {*network.parameters(), *network.module.buffers()}


def _check_loss(task: TaskRecord, network: Network) -> tuple[float, int]:
    """Return the seconds of one evaluation, and the bytes that its backward pass needs."""
    saved = 0

    def count(tensor: Tensor) -> Tensor:
        nonlocal saved
        saved += tensor.numel() * tensor.element_size()
        return tensor.detach()

    with calling(task, "datasets"):
        network.batch(0)
    hooks = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
    with calling(task, "loss"), torch.enable_grad(), hooks:
        loss = network.loss_of(network.parameters(), 0)
    check_scalar(task, loss)
    began = time.perf_counter()
    with calling(task, "loss"), torch.enable_grad():
        network.loss_of(network.parameters(), 1).backward()
    gradients = [p.grad for p in network.parameters() if p.grad is not None]
    if not gradients:
        raise fault(task, "loss", "has no gradient: it does not use the model that it is given")
    if not all(gradient.to_dense().isfinite().all() for gradient in gradients):
        raise fault(task, "loss", "has a gradient that is not finite at the start")
    return time.perf_counter() - began, saved


def _check_validation(task: TaskRecord, network: Network) -> None:
    for function in filter(vars(network.file).__contains__, ("loss", "metric")):
        with calling(task, function, "on the validation set, "):
            value = network.validate(network.parameters(), function)
        if function == "loss" and not math.isfinite(value):
            raise fault(task, "loss", "is not finite on the validation set at the start")
