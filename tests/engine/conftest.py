import logging

import pytest

from optimizerbench.engine.replay import missing_compiler


@pytest.fixture
def compiler():
    if reason := missing_compiler("cpu"):
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def no_compiler_trace(monkeypatch):
    """pytest would listen to torch's trace log, and Inductor would then write up every graph."""
    log = logging.getLogger("torch.__trace")
    for name, value in (("handlers", []), ("propagate", True), ("disabled", True)):
        monkeypatch.setattr(log, name, value)
