"""How a GPU is tried, left and blamed. The GPU here is the CPU under another name."""

import dataclasses
import logging

import numpy as np
import pytest
import torch
from sweeps import everything

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import compiled, dispatch, eager, gpu, proof
from optimizerbench.engine.replay import inductor
from optimizerbench.experiment import calls, costs, placing, pools
from optimizerbench.records import Run
from optimizerbench.results.store import Store
from optimizerbench.results.store.repair import device_of_runs

SUITE = {
    "tasks": ["sphere-6"],
    "optimizers": ["sgd"],
    "seeds": 2,
    "steps": 12,
    "tuning": {"budget": 2, "seeds": 1, "repeats": 1},
}
PICKY = """import torch
class Picky(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.steps = 0
    def step(self):
        self.steps += 1
        if {when} and self.steps > {after}:
            raise RuntimeError({message!r})
        super().step()
"""
TWO_DEVICES = "Expected all tensors to be on the same device"


@pytest.fixture(autouse=True)
def card(monkeypatch, tmp_path):
    """One GPU, on which `torch.on_a_gpu()` is true. Its compiled runs are its eager ones."""
    devices, problem_of = ["cpu"], eager.problem_of

    def on_the_cpu(task, seed, dtype, device):
        devices.append(device)
        return problem_of(task, seed, dtype, "cpu")

    def run_compiled(runs, device):
        return [dataclasses.replace(eager.run_eagerly(r, device), engine="compiled") for r in runs]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "on_a_gpu", lambda: devices[-1] != "cpu", raising=False)
    monkeypatch.setattr(eager, "problem_of", on_the_cpu)
    monkeypatch.setattr(compiled, "run_compiled", run_compiled)
    monkeypatch.setattr(proof, "gpus", lambda: ["cuda:0"])
    monkeypatch.setattr(proof, "missing_compiler", lambda device: "")
    monkeypatch.setattr(costs, "add_costs", lambda *_: None)
    yield
    forget()


def forget():
    caches = proof.prove, placing._proofs, placing._say_once, dispatch._say_once, gpu._needs_the_cpu
    for cached in caches:
        cached.cache_clear()


def run(out="out", **keys):
    return ob.run(SUITE, out, jobs=0, **keys)


def devices_of(results, name):
    runs = Store(results.folder).runs(results.cell("sphere-6", name).runs)
    return set(runs.texts(runs.pairs(), "device"))


def picky(tmp_path, message=TWO_DEVICES, after=0, when="torch.on_a_gpu()"):
    (tmp_path / "picky.py").write_text(PICKY.format(when=when, after=after, message=message))
    return "picky.py:Picky"


def unsupported(monkeypatch):
    def problem_of(task, seed, dtype, device, usual=eager.problem_of):
        if device != "cpu":
            raise torch.AcceleratorError("CUDA error: no kernel image is available\nMore advice")
        return usual(task, seed, dtype, device)

    monkeypatch.setattr(eager, "problem_of", problem_of)


def without_triton(monkeypatch):
    monkeypatch.setattr(proof, "missing_compiler", lambda device: "Triton is not installed")


def uncompilable(monkeypatch):
    monkeypatch.setattr(compiled, "run_compiled", lambda *_: ["the card is too old for Triton"])


def inexact(monkeypatch):
    def run_compiled(runs, device, usual=compiled.run_compiled):
        return [dataclasses.replace(r, history=r.history * 1.01) for r in usual(runs, device)]

    monkeypatch.setattr(compiled, "run_compiled", run_compiled)


def test_auto_takes_a_gpu_that_passes_without_a_word(caplog):
    results = run()
    assert (results.manifest.device, devices_of(results, "sgd")) == ("cuda", {"cuda:0"})
    assert engine.resolve_device("auto") == "cuda:0"
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (unsupported, "no kernel image is available); running on the CPU"),
        (without_triton, "Triton is not installed; running on the CPU"),
        (uncompilable, "too old for Triton); running on the CPU"),
        (inexact, "compiled trial run is 1.00% off the CPU's; running on the CPU"),
    ],
)
def test_auto_leaves_a_gpu_that_fails_and_says_why_once(spoil, cause, monkeypatch, caplog):
    spoil(monkeypatch)
    assert [run(out).manifest.device for out in ("one", "two")] == ["cpu", "cpu"]
    assert [cause in line for line in caplog.messages] == [True]
    assert [engine.resolve_device("auto") for _ in range(2)] == ["cpu", "cpu"]
    assert [cause in line for line in caplog.messages] == [True, True]


def test_a_gpu_that_cannot_compile_still_gets_the_work_that_it_does_faster(monkeypatch, caplog):
    without_triton(monkeypatch)
    monkeypatch.setattr(placing, "cpu_count", lambda: 4)
    sample = Run(field.get_entry("sgd"), (), ob.get_task("words"), 0)
    for seconds, asked, device in [
        (1e-3, "auto", "cpu"),
        (1, "auto", "cuda"),
        (1, "compiled", "cpu"),
    ]:
        task = dataclasses.replace(
            sample.task, anatomy=sample.task.anatomy._replace(seconds=seconds)
        )
        work = [(dataclasses.replace(sample, task=task), 10)]
        assert placing.place(work, asked, here=True, bound=False).device == device
    assert "running eagerly on cuda" in caplog.text


def test_a_gpus_folder_stays_on_the_gpu_or_is_refused(monkeypatch):
    run()
    forget()
    without_triton(monkeypatch)
    cell = run(optimizers=["adam"]).cell("sphere-6", "adam")
    assert (cell.engine, cell.why_eager) == ("eager", "Triton is not installed")
    forget()
    unsupported(monkeypatch)
    with pytest.raises(ob.InputError, match="runs from a GPU, and its eager trial run fails"):
        run(seeds=3)


def test_compiled_runs_are_not_added_to_by_a_gpu_whose_compiled_trial_fails(monkeypatch):
    monkeypatch.setattr(engine, "choose_engine", lambda *_: ("compiled", ""))
    monkeypatch.setattr(engine, "block_size", lambda *_: 4)
    before = everything(run())
    forget()
    inexact(monkeypatch)
    with pytest.raises(ob.InputError, match=r"holds compiled runs of sgd on sphere-6.*1\.00% off"):
        run(seeds=3)
    assert everything(run()) == before


def test_nothing_compiles_ahead_for_a_gpu_that_runs_eagerly(monkeypatch):
    asked = []

    def compiling_ahead(cells, engine, *rest, usual=pools.compiling_ahead):
        asked.append(engine)
        return usual(cells, engine, *rest)

    monkeypatch.setattr(pools, "compiling_ahead", compiling_ahead)
    run()
    forget()
    without_triton(monkeypatch)
    run(seeds=3)
    assert asked == ["auto", "eager"]


def test_of_several_gpus_a_sound_one_is_taken():
    broken, sound = proof.Proof("it is old", runs_eagerly=False), proof.Proof()
    assert proof.place({"cuda:0": broken, "cuda:1": sound}).device == "cuda:1"
    assert proof.place({"cuda:0": sound, "cuda:1": sound}) == ("cuda", "", "")


def test_a_trial_in_a_worker_that_finds_no_gpu_is_a_flaw(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    (found,) = placing._proofs(compiling=True, here=False).values()
    assert (found.runs_eagerly, "eager trial run fails" in found.flaw) == (False, True)


def test_a_clusters_worker_counts_its_gpus_only_if_they_pass(monkeypatch):
    without_triton(monkeypatch)
    counts = [next(calls.count_gpus(proving, True, "cuda", False)) for proving in (False, True)]
    assert counts == [1, "Triton is not installed"]


@pytest.mark.parametrize("after", [0, 10])
def test_an_optimizer_that_works_only_on_the_cpu_runs_there(after, tmp_path, caplog):
    names = ["sgd", picky(tmp_path, after=after)]
    results = run(optimizers=names)
    assert [devices_of(results, name) for name in ("sgd", "Picky")] == [{"cuda:0"}, {"cpu"}]
    assert ["Picky raises on the GPU" in line for line in caplog.messages] == [True]
    assert device_of_runs(Store(results.folder)) == "cuda"
    assert everything(results) == everything(run("cpu", optimizers=names, device="cpu"))
    sample = Run(field.get_entry(names[1]), (), ob.get_task("sphere-6"), 0)
    assert engine.device_for(sample, "cuda:0") == ("cuda:0" if after else "cpu")


def test_a_task_that_works_only_on_the_cpu_runs_there(tmp_path):
    text = "import torch\ndef loss(z):\n    assert not torch.on_a_gpu()\n    return (z * z).sum()\n"
    (tmp_path / "bowl.py").write_text(text)
    sample = Run(field.get_entry("sgd"), (), ob.get_task("bowl.py-4"), 0)
    assert engine.device_for(sample, "cuda:0") == "cpu"


def test_a_failure_on_both_devices_is_the_optimizers(tmp_path):
    entry = field.get_entry(picky(tmp_path, "bad pivot", after=10, when="True"))
    (result,) = engine.compute([Run(entry, (), ob.get_task("sphere-6"), 0, 20)], "eager", "cuda:0")
    assert (result.status, np.isfinite(result.history).sum()) == ("failed", 11)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`", ob.HarnessError),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", ob.HarnessError),
        ("Triton Error [CUDA]: an illegal memory access was encountered", ob.HarnessError),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`", MemoryError),
    ],
)
def test_an_error_of_the_gpus_libraries_is_no_result(message, error, tmp_path):
    sample = Run(field.get_entry(picky(tmp_path, message)), (), ob.get_task("sphere-6"), 0)
    with pytest.raises(error):
        engine.compute([sample], "eager", "cuda:0")


def test_no_product_on_a_gpu_is_in_tf32_and_the_callers_flags_come_back(monkeypatch, request):
    cublas, cudnn, seen = torch.backends.cuda.matmul, torch.backends.cudnn, set()

    def problem_of(*arguments, usual=eager.problem_of):
        seen.add((cublas.allow_tf32, cudnn.allow_tf32))
        return usual(*arguments)

    monkeypatch.setattr(eager, "problem_of", problem_of)
    cublas.allow_tf32 = True
    request.addfinalizer(lambda: setattr(cublas, "allow_tf32", False))
    for name in ("eager", "compiled"):
        engine.compute(
            [Run(field.get_entry("sgd"), (), ob.get_task("sphere-6"), 0, 2)], name, "cuda"
        )
    assert seen == {(False, False)}
    assert cublas.allow_tf32 and cudnn.allow_tf32


@pytest.mark.parametrize("everywhere", ["none", "tf32"])
def test_torchs_flag_for_all_backends_brings_no_tf32_either(everywhere):
    cublas, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn

    def precisions():
        return [kind.fp32_precision for kind in (cublas, cudnn.conv, cudnn.rnn)]

    cublas.fp32_precision = "none"
    torch.backends.fp32_precision = everywhere
    try:
        before = precisions()
        with gpu.computing("cuda"):
            assert precisions() == ["ieee"] * 3
            assert not cublas.allow_tf32 and not cudnn.allow_tf32
        assert precisions() == before
    finally:
        torch.backends.fp32_precision = "none"
        cublas.allow_tf32 = False


def test_an_uncompilable_step_is_tried_once_and_its_runs_report_one_by_one(monkeypatch, tmp_path):
    monkeypatch.undo()
    tries = []

    def generate(*arguments):
        tries.append(arguments)
        raise NotImplementedError("no bfloat16")

    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(inductor, "_loaded", {})
    monkeypatch.setattr(inductor, "_generate", generate)
    runs = [Run(field.get_entry("sgd"), (), ob.get_task("sphere-6"), seed, 20) for seed in range(3)]
    for _ in range(2):
        *pieces, _read = calls.compute(runs, "compiled", "", "cpu", False)
        assert [[r.why_eager.endswith("no bfloat16") for r in p] for p in pieces] == [[True]] * 3
    assert len(tries) == 1


def test_compiling_for_the_cpu_says_nothing_of_a_missing_gpu(caplog, monkeypatch):
    log = logging.getLogger("torch.utils.cpp_extension")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    log.warning("No CUDA runtime is found, using CUDA_HOME='%s'", "/opt/cuda")
    log.warning("Another matter")
    assert set(caplog.messages) == {"Another matter"}
