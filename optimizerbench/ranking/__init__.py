"""Ranks from histories: arrays in, arrays out."""

from optimizerbench.ranking.pairwise import TIE_TOLERANCE, Aggregate, beats
from optimizerbench.ranking.ranks import average_ranks, final_ranking, mean_log_loss, ranks

__all__ = [
    "TIE_TOLERANCE",
    "Aggregate",
    "average_ranks",
    "beats",
    "final_ranking",
    "mean_log_loss",
    "ranks",
]
