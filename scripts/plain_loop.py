"""What a researcher would write without this project: textbook losses, autograd, one run at a time.

The benchmarks time the product against it, and the tests take it as the truth. It must import
nothing from the product.
"""

import math

import numpy as np
import torch

TEXTBOOK = {
    "sphere": lambda z: torch.sum(z * z),
    "rastrigin": lambda z: torch.sum(z * z + 10 - 10 * torch.cos(math.tau * z)),
    "rosenbrock": lambda z: torch.sum(100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2),
    "ackley": lambda z: (
        -20 * torch.exp(-0.2 * torch.sqrt(torch.mean(z * z)))
        - torch.exp(torch.mean(torch.cos(math.tau * z)))
        + (20 + math.e)
    ),
}


def draw(dim, seed):
    """Return a seed's scalar offset and its start in the box ±10 around it."""
    generator = np.random.default_rng(seed)
    offset = generator.normal(0, 2)
    return offset, offset + generator.uniform(-10, 10, dim)


def plain_run(
    construct,
    function,
    dim,
    seed,
    steps,
    dtype=torch.float32,
    device="cpu",
    hessian=False,
    closure=False,
):
    """Return the losses of one run, up to the last finite one."""
    offset, start = draw(dim, seed)
    x = torch.tensor(start, dtype=dtype, device=device).requires_grad_()
    optimizer = construct([x])
    losses = []
    while len(losses) < steps:
        optimizer.zero_grad()
        loss = TEXTBOOK[function](x - offset)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            return np.array(losses[:-1])
        if hessian:
            (x.grad,) = torch.autograd.grad(loss, x, create_graph=True)
        else:
            loss.backward()
        optimizer.step(*[loss.detach] * closure)
    return np.array(losses)
