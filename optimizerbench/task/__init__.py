"""What optimizers run on."""

from optimizerbench.task.instance import Instance, instance
from optimizerbench.task.noise import Noise
from optimizerbench.task.registry import Task, distinct, functions, get_task

__all__ = ["Instance", "Noise", "Task", "distinct", "functions", "get_task", "instance"]
