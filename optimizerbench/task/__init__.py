"""What optimizers run on."""

from optimizerbench.task.instance import Instance, instance
from optimizerbench.task.noise import Noise
from optimizerbench.task.registry import Task, functions, get_task

__all__ = ["Instance", "Noise", "Task", "functions", "get_task", "instance"]
