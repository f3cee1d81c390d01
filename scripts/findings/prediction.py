"""Does a ranking hold elsewhere: on other tasks, and on large language models?"""

import math
from collections.abc import Mapping

from scipy.stats import norm

from findings import data
from optimizerbench.ranking import statistics
from optimizerbench.report import Amount, Table, Value

MEMBERS = {"adam-mini": "adammini", "nadamw": "nadam", "sophia": "sophiah"}
"""The nearest member of the field, where Wen et al. use another name."""


def correlation(ours: Mapping[str, float], theirs: Mapping[str, float]) -> Amount:
    """Return Spearman's, with Fisher's 95% interval at Bonett and Wright's standard error."""
    rho, count = statistics.agreement(ours, theirs), len(ours.keys() & theirs.keys())
    if abs(rho) > 1 - 1e-9:  # The formula has no width here, though few optimizers show little.
        return Amount(rho)
    reach = norm.ppf(0.975) * math.sqrt((1 + rho**2 / 2) / (count - 3))
    low, high = (math.tanh(math.atanh(rho) + side * reach) for side in (-1, 1))
    return Amount(rho, interval=(low, high))


def large_runs() -> dict[str, dict[str, float]]:
    """Return the members' scores, higher for a lower loss, by setting and from the smallest."""
    runs = data.study("language-models").rename(MEMBERS)
    runs = runs[runs.index.isin(data.suite("all").optimizers)]
    parts = runs.setting.str.extract(r"llama_([\d.]+)([mb])_(\d+)x")
    runs["size"] = parts[0].astype(float) * parts[1].map({"m": 1, "b": 1000})
    runs["tokens"] = parts[2].astype(int)
    return {
        f"{size:,.0f}M, {tokens}×": dict(-each.validation_loss)
        for (size, tokens), each in runs.groupby(["size", "tokens"])
    }


def language_models() -> Table:
    ours = data.suite("all").standings().average_rank
    rows: list[list[Value]] = [
        [setting, len(theirs), correlation(ours, theirs)]
        for setting, theirs in large_runs().items()
    ]
    header = ["parameters, tokens", "optimizers", "the functions"]
    return Table("ρ with the language models' validation losses:", header, rows)


def transfer() -> Table:
    results = data.suite("transfer")
    before = data.suite("all").standings(among=results.optimizers)
    each = {task: results.standings(task) for task in results.tasks}
    rows: list[list[Value]] = [
        [name, *(standings.place.get(name) for standings in (before, *each.values()))]
        for name in before.names
    ]
    rows.append(
        ["ρ", None, *(data.agreement(before.average_rank, s.average_rank) for s in each.values())]
    )
    return Table(f"Places among these {len(before.names)}:", ["optimizer", "all", *each], rows)
