"""What optimizers run on."""

from optimizerbench.task.instance import Instance, instance
from optimizerbench.task.network import Network, problem_of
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
    "problem_of",
]
