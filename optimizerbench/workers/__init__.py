"""Processes that compute under limits, here or on a cluster. They know nothing of optimizers."""

from optimizerbench.workers.calls import Call, Fault
from optimizerbench.workers.pool import Here, Pool, local_pool
from optimizerbench.workers.process import Worker, memory_share

__all__ = ["Call", "Fault", "Here", "Pool", "Worker", "local_pool", "memory_share"]
