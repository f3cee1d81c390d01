"""What optimizers run on."""

from optimizerbench.task.instance import Instance, instance
from optimizerbench.task.network import Network, keeps_state, problem_of
from optimizerbench.task.noise import Noise
from optimizerbench.task.problem import Problem
from optimizerbench.task.registry import Task, distinct, functions, get_task

__all__ = [
    "Instance",
    "Network",
    "Noise",
    "Problem",
    "Task",
    "distinct",
    "functions",
    "get_task",
    "instance",
    "keeps_state",
    "problem_of",
]
