"""Tune, evaluate and resume, on one process or many."""

from optimizerbench.experiment.contestants import Contestant, contestants_of
from optimizerbench.experiment.execute import Experiment, run
from optimizerbench.experiment.plan import Cell, plan

__all__ = ["Cell", "Contestant", "Experiment", "contestants_of", "plan", "run"]
