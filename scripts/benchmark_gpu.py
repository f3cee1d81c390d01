"""A GPU's checks and targets, the most telling first: sections of benchmark.py."""

import dataclasses
import itertools
import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from benchmark_field import plain_seconds, sample_run, timed
from torch.nn.attention import SDPBackend, sdpa_kernel

import optimizerbench as ob
from optimizerbench import engine, field
from optimizerbench.engine import gpu, proof
from optimizerbench.records import Run, as_setting
from optimizerbench.task import Network

_OPTIMIZERS = ("adam", "sgd", "esgd", "prodigy")
_TASKS = ("ackley-10k", "rosenbrock-100k")
_STEP_SIZES, _SEEDS, _STEPS = (3e-4, 1e-3, 3e-3, 1e-2), 16, 400
_BETAS, _EPS = (0.9, 0.999), 1e-8
_COMPARED_STEPS = 10

Tensors = dict[str, torch.Tensor]


def trial(args: Namespace) -> None:
    """What `--device auto` does: launches, a CUDA graph and the audit, against the CPU."""
    seconds, found = timed(lambda: proof.prove(args.device))
    if found.flaw:
        sys.exit(f"the device fails: {found.flaw}")
    print(f"both engines agree with the CPU, in {seconds:.0f} s")


def tests(args: Namespace) -> None:
    file = Path(__file__).parents[1] / "tests" / "engine" / "test_cuda.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", file], check=False)


def functions(args: Namespace) -> None:
    """Full blocks of a few optimizers against one core's plain loop. The target is 300 times."""
    plain = ours = 0.0
    for name, task in itertools.product(args.optimizers or _OPTIMIZERS, _TASKS):
        run = sample_run(name, task)
        seeds = range(engine.block_size(run, args.device))
        runs = [dataclasses.replace(run, seed=seed) for seed in seeds] * 4
        pair = plain_seconds(run), _our_step(runs, args.device)[0]
        plain, ours = plain + pair[0], ours + pair[1]
        shown = f"{pair[0] * 1e6:.0f} µs against {pair[1] * 1e6:.2f}"
        print(f"{name} on {task}: {shown}, {pair[0] / pair[1]:.0f} times", flush=True)
    print(f"all: {plain / ours:.0f} times; the target is 300")


def _our_step(runs: list[Run], device: str) -> tuple[float, np.ndarray]:
    """Return the seconds of one run's step, once it is compiled and audited, and the losses."""
    engine.compute(runs[:1], "compiled", device)
    seconds, results = timed(lambda: engine.compute(runs, "compiled", device))
    losses = np.stack([result.history for result in results])
    return seconds / np.isfinite(losses).sum(), losses


def words(args: Namespace, seeds: int = _SEEDS, steps: int = _STEPS) -> None:
    """AdamW at several seeds and step sizes. The target is twice the better peer.

    All three start from the same weights and meet the same batches. Only ours also validates.
    """
    task, adamw = ob.get_task("words"), field.get_entry("adamw")
    pairs = list(itertools.product(_STEP_SIZES, range(seeds)))
    runs = [
        Run(adamw, as_setting({"lr": lr, "weight_decay": 0.0}), task, seed, steps)
        for lr, seed in pairs
    ]
    ours, expected = _our_step(runs, args.device)
    networks = [Network(task, seed, "float32", "cpu") for _, seed in pairs]
    weights, _ = torch.func.stack_module_state([network.module for network in networks])
    weights = {name: tensor.detach() for name, tensor in weights.items()}
    batches = torch.stack([torch.stack([n.batch(t) for n in networks]) for t in range(steps)])
    rates = torch.tensor([lr for lr, _ in pairs])
    print(f"{len(runs)} runs of {steps} steps: ours {ours * 1e6:.0f} µs a step", flush=True)
    peers = []
    for name, peer in (("vmap", _vmap_trainer), ("JAX", _jax_trainer)):
        train = peer(networks[0], weights, batches, rates, args.device)
        train()
        seconds, losses = timed(train)
        np.testing.assert_allclose(
            losses.T[:, :_COMPARED_STEPS], expected[:, :_COMPARED_STEPS], rtol=1e-3
        )
        peers.append(seconds / losses.size)
        print(f"{name} {peers[-1] * 1e6:.0f} µs, {peers[-1] / ours:.2f} times", flush=True)
    print(f"{min(peers) / ours:.2f} times the better peer; the target is 2")


def _vmap_trainer(
    network: Network, weights: Tensors, batches: torch.Tensor, rates: torch.Tensor, device: str
) -> Any:
    """Return a function that trains all runs, and gives their losses [step, run]."""

    def loss(weights: Tensors, batch: torch.Tensor) -> torch.Tensor:
        def model(tokens: torch.Tensor) -> torch.Tensor:
            return torch.func.functional_call(network.module, weights, tokens)

        return network.file.loss(model, batch)

    gradients = torch.func.vmap(torch.func.grad_and_value(loss))
    batches, rates = batches.to(device), rates.to(device)

    def train() -> np.ndarray:
        # One tensor holds all runs, so AdamW's step of size 1 is scaled by each run's own.
        start = torch.cat([each.flatten(1) for each in weights.values()], 1).to(device)
        moved = torch.zeros_like(start)
        optimizer = torch.optim.AdamW([moved], 1.0, _BETAS, _EPS, weight_decay=0, fused=True)
        sizes, losses = [each[0].numel() for each in weights.values()], []
        with gpu.computing(device), sdpa_kernel(SDPBackend.MATH):  # Only this one has a vmap rule.
            for batch in batches:
                parts = start.addcmul(rates[:, None], moved).split(sizes, 1)
                now = {n: p.view(w.shape) for (n, w), p in zip(weights.items(), parts, strict=True)}
                found, value = gradients(now, batch)
                moved.grad = torch.cat([each.flatten(1) for each in found.values()], 1)
                optimizer.step()
                losses.append(value)
        return torch.stack(losses).cpu().numpy()

    return train


def _jax_trainer(
    network: Network, weights: Tensors, batches: torch.Tensor, rates: torch.Tensor, device: str
) -> Any:
    """The same, as `jit` of `vmap` of `scan`. On a GPU it needs JAX's CUDA build."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # torch holds a part of the memory.
    import jax
    import optax

    jax.config.update("jax_default_matmul_precision", "highest")  # No side uses TF32.
    depth, heads = len(network.module.blocks), network.module.blocks[0].attn.num_heads

    def loss(w: Any, batch: Any) -> Any:
        def normed(x: Any, name: str) -> Any:
            return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.weight"]

        def linear(x: Any, name: str) -> Any:
            return x @ w[f"{name}.weight"].T

        x = w["embed.weight"][batch[:, :-1]] + w["pos_embed.weight"]
        for block in (f"blocks.{index}" for index in range(depth)):
            qkv = linear(normed(x, f"{block}.norm1"), f"{block}.attn.qkv")
            q, k, v = jax.numpy.split(qkv.reshape(*x.shape[:2], heads, -1), 3, -1)
            mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
            x = x + linear(mixed.reshape(x.shape), f"{block}.attn.proj")
            hidden = linear(normed(x, f"{block}.norm2"), f"{block}.mlp.0")
            x = x + linear(jax.nn.gelu(hidden, approximate=False), f"{block}.mlp.2")
        logits = linear(normed(x, "norm"), "lm_head")
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()

    def one_run(start: Any, own_batches: Any, rate: Any) -> Any:
        optimizer = optax.adam(rate, *_BETAS, _EPS)

        def step(carry: Any, batch: Any) -> Any:
            w, state = carry
            value, gradient = jax.value_and_grad(loss)(w, batch)
            update, state = optimizer.update(gradient, state)
            return (optax.apply_updates(w, update), state), value

        return jax.lax.scan(step, (start, optimizer.init(start)), own_batches)[1]

    given = jax.tree.map(torch.Tensor.numpy, (weights, batches, rates))
    placed = jax.device_put(given, jax.devices(device.partition(":")[0])[0])
    all_runs = jax.jit(jax.vmap(one_run, in_axes=(0, 1, 0), out_axes=1))
    return lambda: np.asarray(all_runs(*placed))
