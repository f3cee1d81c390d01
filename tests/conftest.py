import logging
import os

import pytest

# Tests run in several processes at once, and idle OpenMP threads spin on the others' cores.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def compiler():
    from optimizerbench.engine.replay import missing_compiler

    if reason := missing_compiler("cpu"):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def no_compiler_trace(monkeypatch):
    """pytest would listen to torch's trace log, and Inductor would then write up every graph."""
    log = logging.getLogger("torch.__trace")
    for name, value in (("handlers", []), ("propagate", True), ("disabled", True)):
        monkeypatch.setattr(log, name, value)
