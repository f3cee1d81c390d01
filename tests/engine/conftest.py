import pytest

from optimizerbench.engine import dispatch
from optimizerbench.engine.audit import verdicts
from optimizerbench.engine.replay import inductor, kernels


@pytest.fixture
def uncompiled(monkeypatch):
    """For tests of the recording: its graphs run as they are, batched and op by op."""

    def batched(stage, runs, device):
        return lambda args: kernels.batched(stage)(*args)

    monkeypatch.setattr(inductor, "compiled", batched)


@pytest.fixture
def always_audited(monkeypatch, tmp_path):
    """`auto` compiles however little there is to do, and no earlier verdict counts."""
    usual = verdicts.file_of
    monkeypatch.setattr(verdicts, "file_of", lambda *args: tmp_path / usual(*args).name)
    monkeypatch.setattr(dispatch, "_COMPILING", 0)
    monkeypatch.setattr(dispatch, "_COMPILING_A_NETWORK", 0)
