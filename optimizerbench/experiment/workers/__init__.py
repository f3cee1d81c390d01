"""Processes that compute under limits, here or on a cluster. They know nothing of optimizers."""

from optimizerbench.experiment.workers.calls import Call, Fault
from optimizerbench.experiment.workers.pool import Here, Pool, local_pool
from optimizerbench.experiment.workers.process import Worker, memory_share

__all__ = ["Call", "Fault", "Here", "Pool", "Worker", "local_pool", "memory_share"]
