"""Ranks from histories: arrays in, arrays out."""

from optimizerbench.ranking.pairwise import TIE_TOLERANCE, Aggregate, beats
from optimizerbench.ranking.ranks import average_ranks, final_ranking, mean_log_loss, ranks
from optimizerbench.ranking.standings import Standings

__all__ = [
    "TIE_TOLERANCE",
    "Aggregate",
    "Standings",
    "average_ranks",
    "beats",
    "final_ranking",
    "mean_log_loss",
    "ranks",
]
