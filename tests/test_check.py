import json
import os

import pytest
import torch

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.tools.check import examination


@pytest.fixture(autouse=True)
def small_field(monkeypatch):
    """Twins are sought among near misses, not among all the optimizers."""
    names = ["adam", "adamw", "adanorm", "galore", "nadam", "qhadam", "sgd"]
    monkeypatch.setattr(examination.field, "fields", lambda: {"all": names, "article": []})
    monkeypatch.setattr(examination, "_MANY_UPDATES", 110)


def test_adam_has_no_fault(capsys):
    assert main(["check", "adam", "--format=json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [name for name, found in report["findings"].items() if found["verdict"] != "ok"] == [
        "twins"
    ]
    assert report["findings"]["twins"]["detail"] == (
        "on a vector and a matrix it equals qhadam; on a vector only it equals galore"
    )


def test_known_faults_are_found_by_measurement(capsys):
    assert main(["check", "ranger"]) == 1
    assert "in 5 of its first 10 updates" in capsys.readouterr().out
    srmm = ob.check("srmm")
    assert srmm.faults == ["offset"]
    assert "29% of the way" in srmm.findings["offset"].detail  # x shrinks by 1 - 1/√2
    assert "on a vector only it equals adam," in ob.check("galore").findings["twins"].detail


def stepping(rule):
    class Made(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1):
            super().__init__(params, {"lr": lr})

        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    p.data -= rule(group["lr"], p.grad, p.data)

    return Made


@pytest.mark.parametrize(
    ("rule", "faults", "notes"),
    [
        (lambda lr, g, x: -lr * g.sign(), ["descent", "direction", "network", "each tensor"], []),
        (lambda lr, g, x: 0.1 * g, ["step size"], []),
        (lambda lr, g, x: lr * g / g.norm(), ["finite", "zeros"], []),
        (lambda lr, g, x: lr * g * (1 + int.from_bytes(os.urandom(2)) / 2**16), ["repeatable"], []),
        (lambda lr, g, x: lr * (g + 0.1 * x), [], ["offset"]),
        (lambda lr, g, x: lr * torch.tensor(g.numpy()), [], ["twins", "engine"]),
    ],
)
def test_each_fault_is_told_from_the_others(rule, faults, notes):
    report = ob.check(stepping(rule))
    assert report.faults == faults
    assert all(report.findings[name].verdict == "note" for name in notes)
    if "engine" in notes:
        assert "test_check.py" in report.findings["engine"].detail


def test_twins_and_the_engine_are_judged_on_a_matrix_too(compiler):
    def rule(lr, g, x):
        return lr * torch.tensor(g.numpy()) if g.dim() > 1 else lr * g.sign()

    findings = ob.check(stepping(rule)).findings
    assert findings["twins"].detail == "on a matrix only it equals sgd"
    assert findings["engine"].detail.startswith("on a matrix it runs eagerly")


def test_the_list_shows_engine_space_twins_and_skips(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path))
    assert main(["list", "optimizers", "galore", "cma-es", "sparseadam", "--format=json"]) == 0
    galore, cma, sparse = json.loads(capsys.readouterr().out)["rows"]
    assert galore[3:5] == ["compiled", 144]
    assert "lr 0.0001..128" in galore[5]
    assert galore[6] == "twins on a vector: adam, qhadam"
    assert (cma[3], "2,000" in cma[6]) == ("eager", True)
    assert sparse[6] == "skipped: takes sparse gradients only"
