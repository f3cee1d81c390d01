"""Questions about the tensors that a network has: their shapes, values, gradients and number."""

import itertools

import torch

from optimizerbench.tools.check.bench import (
    MANY_UPDATES,
    SAME,
    TALL,
    UPDATES,
    USUAL,
    VECTOR,
    Bench,
    Trial,
    takes,
)
from optimizerbench.tools.check.bowls import ALWAYS, Bowl
from optimizerbench.tools.check.verdicts import DESCENT, Judgement, broken, failure

_KINDS = {"matrix": TALL, "vector": VECTOR}
_ODD_SHAPES = {
    "a square matrix": Bowl.drawn("hidden", (4, 4), 5),
    "a convolution": Bowl.drawn("hidden", (4, 2, 3, 3), 6),
    "a matrix of one row": Bowl.drawn("head", (1, 5), 7),
    "a vector of one number": Bowl.drawn("vector", (1,), 8),
    "a scalar": Bowl.drawn("vector", (), 9),
}
_LATE = (0, 1, 2, 3, 4, 9, 10)  # the draws without a gradient
_COPIES = 4


def moves_each(bench: Bench) -> Judgement:
    """Each tensor's own loss must fall at some step size. A slow starter gets longer, and one
    without gradients may need longer still.
    """
    if not bench.usual.sound:
        return broken(bench.usual, "on several tensors, at any step size,")
    left, moved = list(bench.usual.tensors), set()
    for updates, size in itertools.product((2 * UPDATES, MANY_UPDATES), bench.sizes):
        walks = bench.trial(USUAL, bench.subject.at(size), updates).tensors
        moved |= {name for name in left if walks[name].reach > 0}
        left = [name for name in left if USUAL[name].lowest(walks[name].points) > DESCENT]
        if not left:
            return "ok", "it takes each of several matrices and vectors downhill"
    if still := [name for name in left if name not in moved]:
        return "fault", f"it never moves {', '.join(still)}"
    text = f"at no step size does it go downhill on {', '.join(left)}"
    return "note" if bench.entry.convention.gradient == "none" else "fault", text


def takes_shapes(bench: Bench) -> Judgement:
    """Few networks have a parameter without axes, so a failure on that is only a note."""
    notes = []
    for name, bowl in _ODD_SHAPES.items():
        if not takes(bench.entry, bowl):
            continue
        trial = bench.trial({"beside": TALL, name: bowl})
        if not trial.sound:
            verdict, text = broken(trial, f"on {name}")
            if verdict == "fault" and bowl.start.dim():
                return verdict, text
            notes.append(text)
        elif not _ever_moves(bench, {"beside": TALL, name: bowl}, name, trial):
            if bowl.start.numel() > 1:
                return "fault", f"it never moves {name}"
            notes.append(f"it never moves {name}")
    return ("note", notes[0]) if notes else ("ok", "it moves tensors of each shape that it takes")


def takes_zeros(bench: Bench) -> Judgement:
    """A fresh bias is 0. So is a fresh adapter, and with it the gradient of the layer before."""
    for kind, bowl in _KINDS.items():
        cases = {
            f"a {kind} of zeros": bowl.zeroed(),
            f"a {kind} whose gradient is 0 at first": bowl.but(level=range(3)),
        }
        for name, case in cases.items() if takes(bench.entry, bowl) else ():
            bowls = {"beside": TALL, name: case}
            if not (trial := bench.trial(bowls)).sound:
                return broken(trial, f"on {name}")
            if _moves_usually(bench, kind) and not _ever_moves(bench, bowls, name, trial):
                return "fault", f"it never moves {name}"
    return "ok", "it moves a tensor of zeros, and one whose gradient is 0 at first"


def waits_for_gradients(bench: Bench) -> Judgement:
    """One that skips a tensor without a gradient must also take it up when the gradient comes."""
    idle = {kind: bowl.but(absent=ALWAYS) for kind, bowl in _KINDS.items()}
    never = bench.trial(idle | USUAL)
    if never.message:
        return "note", f"it takes no gradient that is None: {failure(never.message)}"
    if not never.sound:
        return broken(never, "where a gradient is None")
    for name, usual in bench.usual.tensors.items():
        if usual.reach and not _ever_moves(bench, idle | USUAL, name, never):
            return "fault", f"it never moves {name} that follows a tensor without a gradient"
    bowls = {kind: bowl.but(absent=_LATE) for kind, bowl in _KINDS.items()} | USUAL
    if not (late := bench.trial(bowls)).sound:
        where = f"in update {len(late.points)}, " * bool(late.message)
        return "fault", f"when a gradient comes late or pauses, {where}{failure(late.message)}"
    for kind in filter(late.tensors.__contains__, _KINDS):
        if _moves_usually(bench, kind) and not _ever_moves(bench, bowls, kind, late):
            return "fault", f"it never moves a {kind} whose gradient comes late"
    if any(never.tensors[kind].reach for kind in _KINDS if kind in never.tensors):
        return "note", "it moves a tensor that has no gradient"
    return "ok", "it skips a tensor without a gradient, and takes it up when one comes"


def ignores_count(bench: Bench) -> Judgement:
    """Tensors are added in three ways, each of which leaves one kind of shared statistic as it was.

    Copies keep every mean, inert tensors every sum, and cutting one into pieces keeps all that is
    taken over the whole model's numbers. Only the number of tensors changes in all three.
    """
    if bench.is_random:
        return "note", "not judged: it draws random numbers, and more tensors change the draws"
    copies = {f"{kind} {n}": bowl for kind, bowl in _KINDS.items() for n in range(_COPIES)}
    inert = {name: bowl.inert() for name, bowl in copies.items()}
    joined = {kind + "s": _joined(bowl) for kind, bowl in _KINDS.items()}
    alone, copied, padded, whole = (bench.trial(x | _KINDS) for x in ({}, copies, inert, joined))
    gaps = [
        max(a.tensors[kind].gap(b.tensors[kind]) for kind in _KINDS if kind in a.tensors)
        for a, b in ((alone, copied), (alone, padded), (whole, copied))
    ]
    if not (alone.sound and copied.sound and all(each.reach for each in alone.tensors.values())):
        return "note", "not judged: it does not move a matrix and a vector, or their copies"
    if min(gaps) < SAME:
        return "ok", "a tensor's steps do not depend on how many others there are"
    moving = {tuple(each.steps.bool().tolist()) for each in copied.tensors.values()}
    if len(moving) > len(alone.tensors):
        return "note", "it updates its tensors in turn"
    text = f"a tensor's steps change by {min(gaps):.1%} or more with the number of others"
    return "fault", f"{text}, as when a counter or a buffer is shared"


def _joined(bowl: Bowl) -> Bowl:
    start, minima = torch.cat([bowl.start] * _COPIES), torch.cat([bowl.minima] * _COPIES, dim=1)
    return bowl.but(start=start, minima=minima)


def _moves_usually(bench: Bench, kind: str) -> bool:
    return all(each.reach for name, each in bench.usual.tensors.items() if kind in name)


def _ever_moves(bench: Bench, bowls: dict[str, Bowl], name: str, short: Trial) -> bool:
    return bool(
        short.tensors[name].reach or bench.trial(bowls, {}, MANY_UPDATES).tensors[name].reach
    )
