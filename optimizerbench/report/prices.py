"""Quality against cost: what the figure and the report both draw."""

import math
from collections.abc import Mapping

from optimizerbench.ranking import Standings
from optimizerbench.report import Amount, effects
from optimizerbench.results import Results

TITLES = {"time": "time of an update, over AdamW's", "state": "bytes of state, over AdamW's"}
STATE_LINEAR_WIDTH = 0.25
"""A state can be 0 or hundreds of times AdamW's, so its axis is logarithmic only above this."""
STATE_TICKS = (0, 0.5, 1, 2, 5, 20, 100, 1000, 10000)


def prices(results: Results) -> dict[str, dict[str, Amount]]:
    """Return each kind of cost, of the optimizers for which it was measured."""
    names = dict.fromkeys(name for task in results.tasks for name in results.ranked(task))
    costs = {name: cost for name in names if (cost := effects.overall_cost(results, name))}
    return {
        price: {name: cost[index] for name, cost in costs.items()}
        for index, price in enumerate(TITLES)
    }


def unbeaten(standings: Standings, costs: Mapping[str, Amount]) -> list[str]:
    """Return those that rank above every cheaper optimizer, the cheapest first."""
    front, best = [], -math.inf
    measured = [name for name in standings.names if name in costs]
    for name in sorted(measured, key=lambda name: costs[name].value):
        if standings.average_rank[name] > best:
            front.append(name)
            best = standings.average_rank[name]
    return front
