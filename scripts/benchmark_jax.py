"""The compiled engine against JAX and optax: a section of benchmark.py. Needs the `bench` extra."""

import os
import statistics
from argparse import Namespace
from typing import Any

import numpy as np
from benchmark_field import GENTLE, SEEDS, our_seconds, sample_run, timed, warm
from plain_loop import TEXTBOOK, draw


def against_jax(args: Namespace) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # XLA has no setting that keeps it to one core.
    ratios = []
    for name in ("sgd", "adam", "lion"):
        for function in TEXTBOOK:
            for dim in (10_000, 100_000):
                run = sample_run(name, f"{function}-{dim}")
                warm([run])
                seeds = SEEDS if dim < 100_000 else args.large_seeds
                ours = our_seconds(run, seeds)
                theirs = min(_jax_seconds(name, function, dim, batch) for batch in (1, 4, 16))
                ratios.append(theirs / ours)
                print(
                    f"{name} on {run.task.name}: {theirs * 1e6:.1f} µs against {ours * 1e6:.1f}, "
                    f"{ratios[-1]:.2f} times"
                )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    os.sched_setaffinity(0, cores)


def _jax_seconds(name: str, function: str, dim: int, batch: int) -> float:
    """Return the seconds per step of one run, for `jit` of `scan` once it is compiled."""
    import jax
    import jax.numpy as jnp
    import optax

    def ripple(z: Any) -> Any:
        return jnp.cos(2 * jnp.pi * z)

    loss = {
        "sphere": lambda z: jnp.sum(z * z),
        "rastrigin": lambda z: jnp.sum(z * z + 10 - 10 * ripple(z)),
        "rosenbrock": lambda z: jnp.sum(100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2),
        "ackley": lambda z: (
            20 + jnp.e - 20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(z * z))) - jnp.exp(ripple(z).mean())
        ),
    }[function]
    optimizer = getattr(optax, name)(GENTLE, **{"weight_decay": 0.0} if name == "lion" else {})
    steps = max(20, 10_000_000 // (dim * batch))

    def one_run(offset: Any, start: Any) -> Any:
        def step(carry: Any, _: None) -> Any:
            x, state = carry
            value, gradient = jax.value_and_grad(lambda x: loss(x - offset))(x)
            update, state = optimizer.update(gradient, state, x)
            return (optax.apply_updates(x, update), state), value

        return jax.lax.scan(step, (start, optimizer.init(start)), length=steps)[1]

    problems = [
        jnp.asarray(np.array(part))
        for part in zip(*(draw(dim, s) for s in range(batch)), strict=True)
    ]
    compiled = jax.jit(jax.vmap(one_run)).lower(*problems).compile()
    seconds = min(timed(lambda: compiled(*problems).block_until_ready())[0] for _ in range(2))
    return seconds / (steps * batch)
