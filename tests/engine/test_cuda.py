"""The GPU path: on torch's fake CUDA tensors everywhere, and for real where there is a GPU."""

import dataclasses

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import compiled
from optimizerbench.engine.replay.stages import lay_out
from optimizerbench.field.space import space_of
from optimizerbench.records import Run, as_setting

# One of each sort: plain, step counter on the CPU, reads data, has modes, draws, Hessian, queue.
SORTS = ["sgd", "adam", "prodigy", "swats", "gravity", "esgd", "sophiah", "adashift"]
on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def gentle(name, task, steps=200, dtype="float32"):
    entry = field.get_entry(name)
    space = space_of(entry)
    setting = dict(space.setting([0] * len(space.shape))) | {"lr": 1e-3}
    return Run(entry, as_setting(setting), ob.get_task(task), 0, steps, dtype)


@pytest.mark.parametrize("name", SORTS)
def test_no_cpu_tensor_strays_into_a_cuda_graph(name):
    for trace in set(compiled.itinerary(gentle(name, "ackley-64")).traces):
        for stage in lay_out(trace, torch.float32, "cuda").stages:
            with FakeTensorMode():
                args = [torch.empty(3, *s.shape, dtype=s.dtype, device="cuda") for s in stage.specs]
                step = torch.vmap(torch.fx.GraphModule(torch.nn.Module(), stage.graph))
                graph = make_fx(lambda *args, step=step: step(*args))(*args).graph
            values = [node.meta.get("val") for node in graph.nodes]
            assert {v.device.type for v in values if isinstance(v, torch.Tensor)} == {"cuda"}


@on_a_gpu
def test_auto_takes_cuda_in_a_sweep_and_leaves_nothing_to_the_cpu(tmp_path, caplog):
    keys = {"tasks": ["ackley-10k"], "optimizers": ["adam", "esgd"], "engine": "compiled"}
    results = ob.run("quick", tmp_path, tuning={"budget": 4, "repeats": 1}, **keys)
    assert (results.manifest.device, caplog.messages) == ("cuda", [])


@on_a_gpu
@pytest.mark.parametrize("task", ["words", "autoencoder", "fashion"])
def test_both_engines_train_alike_on_cuda(task):
    runs = [gentle("adam", task, steps=10)]
    (fast,), (plain,) = (engine.compute(runs, name, "cuda") for name in ("compiled", "eager"))
    assert (fast.engine, fast.device, plain.device) == ("compiled", "cuda", "cuda")
    np.testing.assert_allclose(fast.history, plain.history, rtol=1e-3)


@on_a_gpu
def test_an_optimizer_that_uses_numpy_leaves_cuda_for_the_cpu():
    class ThroughNumPy(torch.optim.SGD):
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.data -= torch.from_numpy(0.1 * p.grad.numpy())

    cuda, cpu = (
        ob.run_optimizer(ThroughNumPy, "sphere-8", 2, 20, engine="eager", device=device)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_array_equal(cuda, cpu)


@on_a_gpu
@pytest.mark.parametrize("name", SORTS)
def test_cuda_agrees_with_the_cpu(name):
    runs = [
        dataclasses.replace(gentle(name, "rastrigin-1000", dtype="float64"), seed=s)
        for s in range(130)
    ]
    gpu, cpu = (engine.compute(runs, "compiled", device) for device in ("cuda", "cpu"))
    assert {(result.engine, result.device) for result in gpu} == {("compiled", "cuda")}
    np.testing.assert_allclose([r.history for r in gpu], [r.history for r in cpu], rtol=1e-4)
    (alone,) = engine.compute(runs[-1:], "compiled", "cuda")
    np.testing.assert_array_equal(alone.history, gpu[-1].history)


@on_a_gpu
@pytest.mark.parametrize("function", ["sphere", "rastrigin", "rosenbrock", "ackley"])
def test_both_engines_agree_on_cuda(function):
    compiled, eager = (
        ob.run_optimizer("adam", f"{function}-10k", 2, 200, {"lr": 1e-3}, name, "cuda")
        for name in ("compiled", "eager")
    )
    np.testing.assert_allclose(compiled, eager, rtol=1e-4)
