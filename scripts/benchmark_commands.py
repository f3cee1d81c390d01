"""Whole commands, imports included: sections of benchmark.py."""

import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from unittest import mock

from benchmark_field import sample_run, timed, warm

import optimizerbench as ob
from optimizerbench import field

_TINY_SUITE = """
tasks = ["ackley-100"]
optimizers = [{optimizer = "adam", fixed = {lr = 0.1, betas = [0.9, 0.999]}},
              {optimizer = "lion", fixed = {lr = 0.1, betas = [0.9, 0.99]}}]
seeds = 2
"""
_TINY_SCRIPT = """
import pytorch_optimizer, torch
from plain_loop import plain_run
for kind in (torch.optim.Adam, pytorch_optimizer.Lion):
    for seed in range(2):
        plain_run(lambda params: kind(params, lr=0.1), "ackley", 100, seed, 1000)
"""
_NEWCOMER = """
import torch
class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.99), weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if not (state := self.state[p]):
                    state.update(mean=torch.zeros_like(p), size=p.grad.abs())
                state["mean"].lerp_(p.grad, 1 - group["betas"][0])
                state["size"].lerp_(p.grad.abs(), 1 - group["betas"][1])
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.addcdiv_(state["mean"], state["size"] + 1e-8, value=-group["lr"])
"""
_NO_AUDIT = """
import optimizerbench.engine.compiled
optimizerbench.engine.compiled.audit = lambda *args: None
"""
"""The product has no switch for this. Every process of the command imports it as it starts."""


def _python(*args: str) -> float:
    command = [sys.executable, *args]
    folder = Path(__file__).parent
    return timed(lambda: subprocess.run(command, check=True, cwd=folder, capture_output=True))[0]


def _run(suite: str, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        return _python("-m", "optimizerbench", "run", suite, "--out", out, *flags)


def tiny(args: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "tiny.toml")
        suite.write_text(_TINY_SUITE)
        pairs = [(_run(str(suite)), _python("-c", _TINY_SCRIPT)) for _ in range(3)]
    ours, plain = map(min, zip(*pairs, strict=True))
    print(f"{ours:.2f} s against {plain:.2f} s for a plain script, {ours / plain:.2f} of its cost")


def workers(args: Namespace) -> None:
    names = args.optimizers or field.fields()["article"]
    warm([sample_run(name, "ackley-10k") for name in names])
    flags = ["--device", "cpu", "--optimizers", ",".join(names), "--tasks", "ackley-10k"]
    _run("paper", *flags)  # The audits' verdicts are cached from then on.
    ratios = []
    for _ in range(3):
        one, two = (_run("paper", *flags, "--jobs", jobs) for jobs in "12")
        ratios.append(one / two)
        print(f"{one:.0f} s with one worker, {two:.0f} s with two", flush=True)
    print(f"median: {statistics.median(ratios):.2f} times")


def newcomer(args: Namespace) -> None:
    """Tune and run a user's optimizer on every core from an empty cache, and then `quick`."""
    for suites in (["all", "train"], ["quick"]):
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, OPTIMIZERBENCH_CACHE=folder),
        ):
            Path(folder, "mine.py").write_text(_NEWCOMER)
            own = [] if suites == ["quick"] else ["--optimizers", f"{folder}/mine.py:Mine"]
            for suite in suites:
                print(f"{suite}: {_run(suite, '--device', 'cpu', *own):.0f} s", flush=True)


def audit(args: Namespace) -> None:
    """Time `paper` on one task with the audit and without, from empty caches and then warm."""
    names = ",".join(args.optimizers or field.fields()["article"])
    command = ["run", "paper", "--device", "cpu", "--tasks", "ackley-10k", "--optimizers", names]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(_NO_AUDIT)
        for state in ("empty", "warm"):
            seconds = {}
            for side, path in (("with", ""), ("without", folder)):
                variables = {
                    "OPTIMIZERBENCH_CACHE": f"{folder}/cache-{side}",
                    "PYTHONPATH": os.pathsep.join([path, *sys.path]),
                }
                out = f"{folder}/{state}-{side}"
                with mock.patch.dict(os.environ, variables):
                    seconds[side] = _python("-m", "optimizerbench", *command, "--out", out)
            cells = ob.load(f"{folder}/{state}-with").cells("ackley-10k").values()
            audited, bare = seconds.values()
            print(
                f"{state} caches: {audited:.0f} s with the audit, {bare:.0f} s without, "
                f"{audited / bare - 1:+.1%}; "
                f"{sum(cell.engine == 'compiled' for cell in cells)} of {len(cells)} compiled",
                flush=True,
            )


def paper(args: Namespace) -> None:
    print(f"the paper suite: {_run('paper', '--device', args.device):.0f} s")
