"""Evolutionary optimizers. They need torch alone, and nothing else of the benchmark."""

from optimizerbench.optim.cma import CMAES, SepCMAES
from optimizerbench.optim.es import ES, EvoAdam
from optimizerbench.optim.esgd import ESESGD, ESGD
from optimizerbench.optim.lmmaes import LMMAES

__all__ = ["CMAES", "ES", "ESESGD", "ESGD", "LMMAES", "EvoAdam", "SepCMAES"]
