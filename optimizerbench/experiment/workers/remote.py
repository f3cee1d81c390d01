"""What runs inside a Dask worker. It only watches processes of its own, which do the computing."""

import hashlib
import importlib.metadata
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from distributed import get_worker

from optimizerbench.experiment.workers.calls import Fault, Packed
from optimizerbench.experiment.workers.process import Worker, memory_share

_workers: dict[tuple[str, int], Worker] = {}


def versions(libraries: Sequence[str]) -> dict[str, str]:
    """Return what two machines must share. Builds of one release, for CPU or CUDA, count as one."""
    package = Path(__file__).parents[2]
    files = sorted(p for init in package.rglob("__init__.py") for p in init.parent.glob("*.py"))
    code = "".join(path.read_text("utf-8") for path in files)
    found = {
        name: next(iter(importlib.metadata.distributions(name=name)), None) for name in libraries
    }
    return {
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        **{name: d.version.partition("+")[0] if d else "missing" for name, d in found.items()},
        "optimizerbench's code": hashlib.sha256(code.encode()).hexdigest()[:8],
    }


def answer(
    command: str, slot: int, memory: float | None, preload: Sequence[str], call: Packed, device: str
) -> list[Any] | Fault:
    """Answer a call in the process of one slot. A fault is returned, or Dask would log it."""
    if (command, slot) not in _workers:
        host = get_worker()
        share = memory_share(host.state.nthreads, host.memory_manager.memory_limit)
        _workers[command, slot] = Worker(memory or share, preload)
    try:
        return _workers[command, slot].answer(call, device)
    except Fault as fault:
        return fault


def release(command: str) -> None:
    for key in [key for key in _workers if key[0] == command]:
        _workers.pop(key).close()
