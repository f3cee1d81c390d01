"""A real optimizer's state, in the terms of a graph's slots."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from optimizerbench.engine.record.graph import Spec
from optimizerbench.engine.record.program import PARAMETERS
from optimizerbench.engine.record.snapshot import Snapshot
from optimizerbench.engine.record.trace import MODE, Slot, State, data_slot


class Parted(BaseException):
    """Carries a refutation out of the loop, which would take an error for the optimizer's."""


def held(snapshot: Snapshot, state: State) -> dict[Slot, Tensor]:
    """Return what the real optimizer holds, by the slots that a graph keeps it in."""
    structures = [mode.structure for mode in state.modes]
    index = next((i for i, each in enumerate(structures) if each == snapshot.structure), None)
    found = {Slot(place, Spec.of(tensor)): tensor for place, tensor in snapshot.tensors.items()}
    recorded = {Slot(p, Spec.of(t)) for p, t in state.modes[index or 0].tensors.items()}
    if found.keys() != recorded:
        raise Parted("it holds other tensors than its graph does")
    for place in state.data.keys() & snapshot.numbers.keys():
        slot = data_slot(place, state.data[place])
        found[slot] = torch.tensor(snapshot.numbers[place], dtype=slot.spec.dtype)
    return found | ({MODE: torch.tensor(index or 0)} if len(structures) > 1 else {})


def put(compiled: dict[Slot, Tensor], snapshot: Snapshot, state: State) -> None:
    """Give the real optimizer the compiled state."""
    for place, tensor in snapshot.tensors.items():
        tensor.copy_(compiled[Slot(place, Spec.of(tensor))])
    numbers: dict[str, Any] = {}
    for place in state.data.keys() & snapshot.numbers.keys():
        value = compiled[data_slot(place, state.data[place])].item()
        kind = type(snapshot.numbers[place])
        numbers[place] = kind(value) if np.isfinite(value) and kind(value) == value else value
    if numbers:
        snapshot.restore(snapshot.numbers | numbers)


def is_state(slot: Slot) -> bool:
    """Tell what the optimizer keeps for itself from the parameters and the losses."""
    return slot.place.startswith(".") and not slot.place.startswith(PARAMETERS)


def named(slot: Slot) -> str:
    if is_state(slot):
        return f"its state {slot.place.rpartition('/')[2].rstrip('#')}"
    return "a parameter" if slot.place.startswith(".") else f"the {slot.place}"
