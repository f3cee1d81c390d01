"""The test of `--fail-below`. Where it could not have failed, it is an error and no pass."""

import logging
from collections.abc import Sequence

import numpy as np

from optimizerbench.errors import InputError, unknown
from optimizerbench.ranking import Standings
from optimizerbench.ranking.statistics import LEVEL, paired_tests
from optimizerbench.tools.compare.placings import Placings

_log = logging.getLogger("optimizerbench")


def tested(newcomers: Sequence[str], rival: str) -> list[str]:
    """Return the newcomers that are held against a rival, which may be one of them."""
    if others := [name for name in dict.fromkeys(newcomers) if name != rival]:
        return others
    raise InputError(f"{rival} is the newcomer, and cannot be below itself; name another optimizer")


def below(placings: Placings, rival: str) -> list[str]:
    """The pair was chosen beforehand, so its test needs no correction."""
    parts = placings.by_kind().values()
    if rival not in (ranked := [name for part in parts for name in part.standings().names]):
        raise unknown("optimizer with an overall place:", rival, ranked)
    untested = tested([name for part in parts for name in part.newcomers], rival)
    found, doubts, judged = [], [], set()
    for part in parts:
        standings = part.standings()
        ranks, names = standings.average_rank, standings.names
        kind = "training tasks" if part.is_training() else "functions"
        for name in filter(rival.__ne__, part.newcomers):
            if absent := [each for each in (name, rival) if each not in ranks]:
                _log.warning(
                    f"{name} is not tested against {rival} on the {kind}: "
                    f"there is no overall place for {' or '.join(absent)}"
                )
                continue
            judged.add(name)
            p = standings.uncorrected[names.index(name), names.index(rival)]
            if ranks[name] < ranks[rival] and p < LEVEL:
                found.append(f"{name} is below {rival} on the {kind} (p = {p:.2g})")
            elif not _can_fail(standings):
                doubts.append(
                    f"no result on the {kind} could put {name} below {rival}: the test needs more "
                    "seeds, searches or optimizers, and ranks for each seed"
                )
    doubts += [
        f"{name} and {rival} have no overall place in the same verdict; "
        "choose tasks that both can run"
        for name in untested
        if name not in judged
    ]
    if doubts and not found:
        raise InputError(doubts[0])
    return found


def _can_fail(standings: Standings) -> bool:
    """Tell whether the test would part one that is always last from one that is always first."""
    extremes = np.tile([0.0, len(standings.names) - 1], (len(standings.per_seed), 1))
    return bool(paired_tests(extremes, standings.repeats)[0, 1] < LEVEL)
