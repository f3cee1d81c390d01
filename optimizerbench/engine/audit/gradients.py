"""Check a network's compiled gradient against autograd, at every step of one whole run.

On a network the optimizer's steps are its own, so a task's verdict serves all optimizers.
"""

import dataclasses
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from optimizerbench.engine.audit import verdicts
from optimizerbench.engine.audit.retrace import Refuted
from optimizerbench.engine.loop import raise_if_machines_fault
from optimizerbench.engine.losses import kernels
from optimizerbench.engine.losses.network import CompiledNetwork, part_of
from optimizerbench.engine.methods import flat
from optimizerbench.errors import HarnessError
from optimizerbench.records import Run, digest
from optimizerbench.task import Network
from optimizerbench.usercode import source

_SEED = 1
"""The graph is traced on seed 0, where a random tensor that it took for a constant would fit."""
_STEP_SIZE = 1e-3
_CLOSE, _FAR = 1e-3, 0.05
_SELDOM = 0.05
"""A ReLU or a maximum that rounding tips the other way moves a gradient, but in few steps."""
_OF_THE_WHOLE = 1e-2
"""A gradient that is 0 in theory, as that of a bias before a norm, is judged beside the others."""
_seeds_passed: set[Hashable] = set()


def audit_gradient(runs: Sequence[Run], device: str) -> None:
    """Check one whole run, and the first step of each seed's own module. Raises `Refuted`."""
    try:
        _audit(runs, device)
    except HarnessError:
        raise
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        raise_if_machines_fault(error)
        raise Refuted(f"the audit's run raises {source.explain(error)}") from error


def _audit(runs: Sequence[Run], device: str) -> None:
    run = runs[0]
    parts: list[kernels.Part] = [part_of(run), "validation loss"]
    graphs = [kernels.trace(run.task, part, run.dtype, device) for part in parts]
    texts = [each if isinstance(each, str) else each.graph.code for each in graphs]
    path = verdicts.file_of(digest(run.task, run.dtype, texts), device)
    reach = verdicts.Reach(run.steps, 0)
    for each in {run.seed: run for run in runs}.values():
        if (seen := (path, each.task.code.copy, each.seed)) not in _seeds_passed:
            _train_both(dataclasses.replace(each, steps=1), device)
            _seeds_passed.add(seen)
    if not verdicts.passed(path, reach):
        _train_both(dataclasses.replace(run, seed=_SEED), device)
        verdicts.keep(path, reach)


def _train_both(run: Run, device: str) -> None:
    """Adam follows autograd's gradient, and the compiled network is put at each of its points."""
    real = Network(run.task, run.seed, run.dtype, device)
    compiled = CompiledNetwork(run, device)
    optimizer, misses = torch.optim.Adam(real.parameters(), _STEP_SIZE), 0
    learns = part_of(run) == "gradient"
    for step in range(run.steps):
        held = _tensors(real)
        expected, found = _outcome(real, step), _outcome(compiled, step, learns)
        for name, now in _tensors(real).items():
            if name not in held or now.data_ptr() != held[name].data_ptr():
                raise Refuted(f"the audit found that the loss puts another tensor in {name}")
        if not expected["the loss"].isfinite():
            raise Refuted(
                f"the audit's run of Adam diverges in step {step + 1}, so it shows nothing"
            )
        if learns and expected.keys() != found.keys():
            raise Refuted(f"the audit found that in step {step + 1}, other weights get a gradient")
        floor = (
            _OF_THE_WHOLE * flat([p.grad for p in real.parameters() if p.grad is not None]).norm()
        )
        errors = {
            name: _error(expected[name], found[name], floor * ("gradient" in name))
            for name in found
        }
        name = max(errors, key=errors.__getitem__)
        misses += errors[name] > _CLOSE
        if errors[name] > _FAR or errors["the loss"] > _CLOSE or misses > 1 + _SELDOM * run.steps:
            raise Refuted(
                f"the audit found that in step {step + 1}, {name} is off by {errors[name]:.2%} "
                "when compiled"
            )
        optimizer.step()
        for ours, theirs in zip(_tensors(compiled).values(), held.values(), strict=True):
            kernels.copy_into(ours, theirs)
    one, other = (torch.tensor(each.validate(each.parameters())) for each in (real, compiled))
    if (error := _error(one, other, 0 * floor)) > _CLOSE:
        raise Refuted(
            f"the audit found that the validation loss is off by {error:.2%} when compiled"
        )


def _tensors(network: Network) -> dict[str, Tensor]:
    named = [*network.module.named_parameters(), *network.module.named_buffers()]
    return {name: tensor.detach() for name, tensor in named}


def _outcome(network: Network, step: int, learns: bool = True) -> dict[str, Tensor]:
    network.module.zero_grad()
    with torch.set_grad_enabled(learns):
        loss = network.loss_of(network.parameters(), step)
    if learns:
        loss.backward()
    named = zip(network.names, network.parameters(), strict=True)
    return {
        "the loss": loss.detach(),
        **{f"the gradient of {name}": p.grad for name, p in named if p.grad is not None},
        **{f"the buffer {name}": buffer for name, buffer in network.module.named_buffers()},
    }


def _error(expected: Tensor, found: Tensor, floor: Tensor) -> float:
    expected, found = expected.double().nan_to_num(0, 0, 0), found.double().nan_to_num(0, 0, 0)
    difference = (expected - found).norm()
    return float(difference / (expected.norm() + floor)) if difference else 0.0
