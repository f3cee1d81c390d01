# ruff: noqa: E501
"""Writes optimizers at random, from tensor operations, dtypes, branches and places for state."""

import random

HEAD = """import collections, functools, math, types
import numpy as np
import torch

class Box:
    pass

BOX, TABLE, count = Box(), {}, 0

def counted(method):
    calls = 0
    @functools.wraps(method)
    def call(self):
        nonlocal calls
        calls += 1
        return calls
    return call

class Generated(torch.optim.Optimizer):
    t = 0

    def __init__(self, params, lr=0.01, beta=0.9):
        super().__init__(params, {"lr": lr, "beta": beta})
        self.notes = types.SimpleNamespace()
        torch.generated = {}

    @counted
    def tick(self):
        pass

    @torch.no_grad()
    def step(self):
        global count
        group = self.param_groups[0]
        (p,), lr, beta = group["params"], group["lr"], group["beta"]
        state, g = self.state[p], p.grad
        u = g.clone()
"""

INSIDE = ["state", "group", "vars(self)", "vars(self.notes)", "vars(p)"]
OUTSIDE = ["TABLE", "vars(BOX)", "torch.generated"]
"""The last is an attribute of a library's module, where only the audit can find state."""

COUNTERS = [
    *["t = {place}['t'] = {place}.get('t', 0) + 1"] * 6,
    "t = {place}.setdefault('steps', torch.zeros(())).add_(1).item()",
    "t = int({place}.setdefault('steps', torch.zeros((), dtype=torch.int32)).add_(1))",
    "self.t += 1; t = self.t",
    "Generated.t += 1; t = Generated.t",
    "count += 1; t = count",
    "t = self.tick()",
]
NUMBERS = [
    "beta", "(1 - lr)", "0.7", "(1 - beta**t)", "min(1.0, t / 20)", "math.cos(t / 90)",
    "1 / math.sqrt(1 + lr * t)", "float(np.exp(-lr * t))", "1 / (1 + g.norm().item() / 50)",
    "max(0.5, math.tanh(float(g.abs().mean())))", "(1 + t % 3) / 3",
]  # fmt: skip
DTYPES = ["p.dtype", "p.dtype", "torch.float64", "torch.float32", "torch.bfloat16", "torch.float16"]
BUFFER = "{name} = {place}.setdefault('{name}', torch.zeros_like(p, dtype={dtype})); "
OPERATIONS = [
    BUFFER + "{name}.mul_(beta).add_(u.to({name}.dtype), alpha=1 - beta); u = {name}.to(p.dtype, copy=True)",
    BUFFER + "u = {name}.lerp_(u.to({name}.dtype), {number}).to(p.dtype, copy=True)",
    BUFFER + "{name}.mul_(beta).addcmul_(*[u.to({name}.dtype)] * 2, value=lr); u = u / ({name} + 1).sqrt()",
    BUFFER + "u = torch.add(u, {name}, alpha=lr); {name}.copy_(g)",
    BUFFER + "torch._foreach_add_([{name}], [g.to({name}.dtype)], alpha=lr); u = u + {name} / 50",
    "u = (u.to({dtype}) * {number}).to(p.dtype)",
    "u = (u.to({dtype}) / (1 + {number})).to(p.dtype)",
    "u = (u.to({dtype}) + {number}).to(p.dtype)",
    "u = u.float(); u.view(torch.int32).bitwise_and_(-4096); u = u.to(p.dtype)",
    "u = ((u * 64).to(torch.int32) * {number} / 64).to(p.dtype)",
    "u = (u * 16).to(torch.int32).add(3, alpha=int(t) % 2).to(p.dtype) / 16",
    "u = u.clamp(-8 * {number}, 8.0)",
    "u = torch.where(u > {number}, u, u / 2)",
    "u[u.abs() < {number}] = 0",
    "u[::2] *= {number}",
    "u.view(4, -1)[1].mul_({number})",
    "u = u + u.roll(1) * {number} / 10",
    "u = u - u.mean() * {number}",
    "u = u.tanh() * u.abs().max()",
    "u = u * (1 + torch.rand(len(u), generator=torch.Generator().manual_seed(3)))",
    "past = {place}.setdefault('{name}', collections.deque(maxlen=3)); past.append(u.clone()); u = sum(past) / len(past)",
    "seen = {place}['{name}'] = 0.5 * {place}.get('{name}', 0.0) + g.norm().item(); u = u * 90 / (90 + seen)",
    "try:\n    u = u / (1 + float(np.var([lr, g.norm().item() / 50])))\nexcept Exception:\n    pass",
    "try:\n    u = u * min(1, 1 / math.sqrt(t - 3))\nexcept (ValueError, ZeroDivisionError):\n    pass",
]  # fmt: skip
CONDITIONS = [
    "t > 45", "t % 5 == 0", "t == 31", "t < 4", "lr * t > 0.2", "g.norm() > 30",
    "float(g[0]) > 0", "(g * u).sum().item() > 900 and t > 2",
]  # fmt: skip
UPDATES = [
    "p.add_(u, alpha=-lr)",
    "p -= lr * u",
    "p.data = p.data - u * lr",
    "p.sub_(u.to({dtype}), alpha=lr * {number})",
    "p.addcdiv_(u, u.abs() + 1, value=-lr)",
]


def optimizer_text(seed):
    """Return a module that defines the class `Generated`."""
    rng = random.Random(seed)

    def filled(forms):
        return rng.choice(forms).format(
            place=rng.choice(OUTSIDE if rng.random() < 0.12 else INSIDE),
            name=f"m{rng.randrange(10**6)}",
            number=rng.choice(NUMBERS),
            dtype=rng.choice(DTYPES),
        )

    lines = [filled(COUNTERS)]
    for _ in range(rng.randint(1, 4)):
        operation = filled(OPERATIONS).splitlines()
        if rng.random() < 0.35:
            operation = [f"if {rng.choice(CONDITIONS)}:", *(f"    {line}" for line in operation)]
        lines += operation
    return HEAD + "".join(f"        {line}\n" for line in [*lines, filled(UPDATES)])
