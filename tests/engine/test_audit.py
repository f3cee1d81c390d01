"""Faults planted in the recorder and in kernels, which the audit has to catch."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
import torch
from plain_loop import plain_run

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine.audit import verdicts
from optimizerbench.engine.record import calls, draws
from optimizerbench.engine.record.host import HostCode
from optimizerbench.engine.replay import Block, block, inductor, rewrites
from optimizerbench.field.space import space_of
from optimizerbench.records import Run, as_setting

pytestmark = pytest.mark.usefixtures("compiler", "always_audited")
STEPS = 300


def fresh(base):
    """Return a class that nothing has recorded yet."""
    fresh.made = mark = getattr(fresh, "made", 0) + 1
    return type(base.__name__, (base,), {"mark": mark})


class Phases(torch.optim.SGD):
    """Every tenth step is a sign step, and from step 280 all are halved."""

    t = None

    @torch.no_grad()
    def step(self):
        self.t = (self.t or 0) + 1
        (p,), lr = self.param_groups[0]["params"], self.param_groups[0]["lr"]
        if self.t >= 280:
            lr = lr / 2
        if self.t % 10:
            p.sub_(p.grad, alpha=lr)
        else:
            p.addcmul_(p.grad.sign(), torch.ones_like(p), value=-lr)


def compute(optimizer, task="rastrigin-64", lr=0.01, **setting):
    entry, setting = field.get_entry(optimizer), as_setting({"lr": lr} | setting)
    runs = [Run(entry, setting, ob.get_task(task), seed, STEPS) for seed in range(2)]
    return engine.compute(runs, "compiled", "cpu")


def drop_the_late_phase(monkeypatch):
    usual = HostCode.guard

    def guard(self, condition):
        late = [name for text, name in self._names.items() if ">= (280)" in text]
        if condition.removeprefix("not ") not in late:
            usual(self, condition)

    monkeypatch.setattr(HostCode, "guard", guard)


def plant_in_kernels(monkeypatch, spoil):
    usual = inductor.compiled

    def compiled(stage, runs, device):
        kernel = usual(stage, runs, device)
        return lambda args: spoil(stage, kernel, args)

    monkeypatch.setattr(inductor, "compiled", compiled)


def overshoot(stage, kernel, args, where=slice(None)):
    """Make a kernel change each vector of the state by 1% too much."""
    kept = [t for t in stage.targets if stage.addresses[t][0] == "slot" and args[t].dim() > 1]
    before = {target: args[target].clone() for target in kept}
    kernel(args[:])
    for target, old in before.items():
        args[target][:, where] += 0.01 * (args[target] - old)[:, where]


@pytest.mark.parametrize("lr", [1e-3, 0.05])
def test_a_sound_optimizer_passes_whether_it_is_tame_or_chaotic(lr):
    assert {result.engine for result in compute(Phases, lr=lr)} == {"compiled"}


@pytest.mark.usefixtures("uncompiled")
def test_a_dropped_late_phase_is_caught_where_it_starts(monkeypatch):
    drop_the_late_phase(monkeypatch)
    with pytest.raises(engine.Refuted, match="in update 280, a parameter becomes"):
        compute(fresh(Phases), lr=0.05)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("optimum", [1, 1e6])
def test_a_run_that_ends_far_from_a_tiny_start_is_judged(monkeypatch, tmp_path, optimum):
    (tmp_path / "far.py").write_text(
        f"BOX, SHIFTED = (-1e-6, 1e-6), False\ndef loss(z): return (z - {optimum}).square().sum()"
    )
    drop_the_late_phase(monkeypatch)
    with pytest.raises(engine.Refuted, match="in update 28"):
        compute(fresh(Phases), f"{tmp_path}/far.py-16", lr=0.003)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("lr", "update"), [(0.05, "10"), (1e-3, r"\d+0")])
def test_an_error_of_one_percent_in_one_of_several_graphs_is_caught(monkeypatch, lr, update):
    usual = calls._FORMS["addcmul"]
    planted = lambda *args, value: usual(*args, value=value * 1.01)  # noqa: E731
    monkeypatch.setitem(calls._FORMS, "addcmul", planted)
    with pytest.raises(engine.Refuted, match=f"in update {update},"):
        compute(fresh(Phases), lr=lr)


@pytest.mark.parametrize("name", ["adam", "lion", "esgd"])
@pytest.mark.parametrize("lr", [1e-2, 1.0])
@pytest.mark.parametrize("where", [slice(None), slice(63, None)], ids=["all", "last"])
def test_an_error_of_one_percent_in_a_kernel_is_caught(monkeypatch, name, lr, where):
    plant_in_kernels(monkeypatch, functools.partial(overshoot, where=where))
    with pytest.raises(engine.Refuted):
        compute(name, lr=lr)


def test_an_error_in_a_tasks_kernel_is_caught(monkeypatch, tmp_path):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(inductor, "_loaded", {})
    monkeypatch.setattr(rewrites, "_BOTH", [1.01 * each for each in rewrites._BOTH])
    with pytest.raises(engine.Refuted, match="a parameter becomes"):
        compute("sgd", lr=1e-3)


def test_an_error_in_replaying_whole_chunks_is_caught(monkeypatch):
    monkeypatch.setattr(block.Block, "_runner", lambda self, calls: self._one_by_one(calls[:-1]))
    with pytest.raises(engine.Refuted, match="one step at a time"):
        compute("adam")


@pytest.mark.usefixtures("uncompiled")
def test_an_error_in_recording_a_draw_is_caught(monkeypatch):
    def stuck(self, dtype):  # In a graph, it forgets to count its draws.
        self.draws -= hasattr(self.draws, "path")
        return usual(self, dtype)

    class Jitters(torch.optim.SGD):
        def step(self):
            super().step()
            self.param_groups[0]["params"][0].data += 0.01 * torch.randn(64)

    assert compute(Jitters)[0].engine == "compiled"
    usual = draws.Stream.noise
    monkeypatch.setattr(draws.Stream, "noise", stuck)
    with pytest.raises(engine.Refuted):
        compute(fresh(Jitters))


class Hidden(torch.optim.SGD):
    """It counts its steps where nothing looks: on a library's module."""

    def __init__(self, params, lr=0.01):
        super().__init__(params, lr)
        torch.steps_of_hidden = 0

    def step(self):
        torch.steps_of_hidden += 1
        if torch.steps_of_hidden < 200:
            super().step()


def test_a_refuted_optimizer_runs_eagerly_and_says_why(caplog):
    (found,) = ob.run_optimizer(Hidden, "sphere-16", 1, STEPS, {"lr": 0.001})
    expected = plain_run(functools.partial(Hidden, lr=0.001), "sphere", 16, 0, STEPS)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert "Hidden runs eagerly: the audit found that in update 200" in caplog.text
    with pytest.raises(ob.InputError, match="cannot be compiled: the audit found"):
        ob.run_optimizer(Hidden, "sphere-16", 1, STEPS, {"lr": 0.001}, engine="compiled")


def test_a_refuted_cell_is_computed_eagerly_from_its_first_run(tmp_path, caplog):
    """At this step size the late phase is invisible, so the first command keeps compiled runs."""

    def run(out, rates, engine="auto"):
        suite = {"tasks": "sphere-16", "optimizers": [Hidden], "seeds": 2, "steps": STEPS}
        tuning = {"method": "grid", "seeds": 1}
        return ob.run(
            suite, tmp_path / out, jobs=0, engine=engine, space={"lr": rates}, tuning=tuning
        )

    assert run("out", [0.5]).cell("sphere-16", "Hidden").engine == "compiled"
    found, expected = run("out", [1e-4, 1e-3]), run("eager", [1e-4, 1e-3], "eager")
    cell = found.cell("sphere-16", "Hidden")
    assert (cell.engine, "in update 200" in cell.why_eager) == ("eager", True)
    assert "Hidden runs eagerly on sphere-16: the audit found" in caplog.text
    np.testing.assert_array_equal(*(r.histories("sphere-16", "Hidden") for r in (found, expected)))
    assert set(pd.read_parquet(tmp_path / "out" / "runs" / cell.runs).engine) == {"eager"}
    assert list((tmp_path / "out").glob("refuted/*/*.parquet"))
    with pytest.raises(ob.InputError, match="cannot be compiled: the audit found"):
        run("compiled", [1e-4, 1e-3], "compiled")


@pytest.mark.parametrize("name", ["muon", "adamuon", "normuon"])
def test_products_in_16_bits_raise_no_false_alarm_and_hide_no_error(name, monkeypatch):
    assert compute(name, "matrix-quadratic-1024", 1e-3)[0].engine == "compiled"
    plant_in_kernels(monkeypatch, overshoot)
    with pytest.raises(engine.Refuted):
        compute(name, "matrix-quadratic-1024", 0.1)


def test_check_reports_a_refutation(monkeypatch):
    monkeypatch.setattr(field, "fields", lambda: {"all": []})
    assert "the audit found" in ob.check(Hidden).findings["engine"].detail


def test_a_verdict_serves_only_runs_that_show_no_more(monkeypatch):
    audited, usual = [], verdicts.retrace

    def retrace(block, run, *rest):
        audited.append(dict(run.setting)["lr"])
        return usual(block, run, *rest)

    monkeypatch.setattr(verdicts, "retrace", retrace)
    # The first diverges, the second hardly moves, and the third shows all there is to see.
    for lr in (9.0, 9.0, 1e-7, 1e-7, 0.01, 0.02, 1e-7, 9.0):
        compute("sgd", "sphere-16", lr)
    assert audited == [9.0, 1e-7, 0.01]


def test_a_verdict_does_not_serve_another_kernel(monkeypatch):
    compute("adam")
    plant_in_kernels(monkeypatch, overshoot)
    with pytest.raises(engine.Refuted):
        compute("adam")


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(
    "name", sorted(set(field.fields()["all"]) - set(field.fields()["article"]))
)
def test_no_library_optimizer_raises_a_false_alarm(name, monkeypatch):
    """The article's field meets the audit with real kernels, in test_field_agreement.py."""
    entry = field.get_entry(name)
    task = ob.get_task("matrix-quadratic-16" if entry.matrices_only else "rastrigin-16")
    run = Run(entry, space_of(entry).middle, task, 0, 30)
    if field.why_skipped(entry, task) or engine.why_not_compiled(run):
        return
    steps, usual = [], Block.step
    monkeypatch.setattr(Block, "step", lambda *args: steps.append(1) or usual(*args))
    results = engine.compute([run, dataclasses.replace(run, seed=1)], "compiled", "cpu")
    assert steps or {result.engine for result in results} == {"eager"}
