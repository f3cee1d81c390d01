"""What is published, read once."""

import functools
from collections.abc import Mapping

import pandas as pd
from study import RESULTS

import optimizerbench as ob
from optimizerbench.ranking import Standings, statistics
from optimizerbench.report import Amount
from optimizerbench.results import Results


@functools.cache
def suite(name: str) -> Results:
    return ob.load(RESULTS / "published" / name)


def study(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / "study" / f"{name}.csv", index_col="optimizer")


def rank(standings: Standings, name: str) -> Amount:
    return Amount(standings.average_rank[name], ".1f", standings.margin[name])


def agreement(a: Mapping[str, float], b: Mapping[str, float], spec: str = ".2f") -> Amount:
    return Amount(statistics.agreement(dict(a), dict(b)), spec)
