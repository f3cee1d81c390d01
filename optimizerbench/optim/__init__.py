"""Evolutionary optimizers. They need torch alone, and nothing else of the benchmark."""

from optimizerbench.optim.es import ES, EvoAdam
from optimizerbench.optim.esgd import ESESGD, ESGD

__all__ = ["ES", "ESESGD", "ESGD", "EvoAdam"]
