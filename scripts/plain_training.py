"""Train a task file in a plain loop, and show how far apart four tuned optimizers end on it.

The tests take this loop as the truth. It must import nothing from the product.
"""

import argparse
import functools
import importlib
import itertools
import math
import statistics
import sys
import time
from pathlib import Path

import pytorch_optimizer
import torch
from torch import nn

TUNING_SEED = 1000


def muon(model, lr):
    """Give Muon the hidden matrices, and AdamW the rest. The head is the last layer defined."""
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    hidden = [layer.weight for layer in layers[:-1]]
    rest = [p for p in model.parameters() if p not in set(hidden)]
    groups = [{"params": hidden, "use_muon": True}, {"params": rest, "use_muon": False}]
    return pytorch_optimizer.Muon(groups, lr=lr, adamw_lr=lr, weight_decay=0, adamw_wd=0)


OPTIMIZERS = {
    "adamw": lambda model, lr: torch.optim.AdamW(model.parameters(), lr, weight_decay=0),
    "muon": muon,
    "soap": lambda model, lr: pytorch_optimizer.SOAP(model.parameters(), lr, weight_decay=0),
    "sgd": lambda model, lr: torch.optim.SGD(model.parameters(), lr, momentum=0.9),
}


def load(file):
    """Import a task file, which may import the files beside it."""
    sys.path.insert(0, str(file.parent))
    return importlib.import_module(file.stem)


def batches(data, size, seed):
    """Yield full batches of a tensor or a tuple of tensors, shuffled anew for each epoch."""
    generator = torch.Generator().manual_seed(seed)
    count = len(data[0] if isinstance(data, tuple) else data)
    while True:
        for rows in torch.randperm(count, generator=generator).split(size)[: count // size]:
            yield tuple(part[rows] for part in data) if isinstance(data, tuple) else data[rows]


def plain_training(task, data, construct, lr, seed, steps, warmup=0.1, points=10):
    """Return the training loss of each step, and the validation loss at evenly spaced points."""
    train, validation = data
    torch.manual_seed(seed)
    model = task.model()
    optimizer = construct(model, lr)
    rise = round(warmup * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: (t + 1) / rise if t < rise else (steps - t) / (steps - rise)
    )
    stops = {round(steps * (point + 1) / points) for point in range(points)}
    losses, validated = [], []
    for batch in itertools.islice(batches(train, task.BATCH_SIZE, seed), steps):
        optimizer.zero_grad()
        loss = task.loss(model, batch)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            return losses, [*validated, math.inf]
        loss.backward()
        optimizer.step()
        schedule.step()
        if len(losses) in stops:
            with torch.no_grad():
                validated.append(task.loss(model.eval(), validation).item())
            model.train()
    return losses, validated


def tune(train):
    """Return the power of 2 that is a better step size than its half and its double."""

    @functools.cache
    def final(lr):
        loss = train(lr, TUNING_SEED)[1][-1]
        return loss if math.isfinite(loss) else math.inf

    lr = 2.0**-6
    while (best := min(lr, lr / 2, lr * 2, key=final)) != lr:
        lr = best
    return lr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path, help="a task file, such as tasks/words.py")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    torch.set_num_threads(1)
    task = load(args.task)
    data = task.datasets()
    means, deviations = [], []
    print("optimizer        lr  validation  deviation  seconds a run")
    for name, construct in OPTIMIZERS.items():
        train = functools.partial(plain_training, task, data, construct, steps=args.steps)
        lr = tune(train)
        start = time.process_time()
        finals = [train(lr, seed)[1][-1] for seed in range(args.seeds)]
        seconds = (time.process_time() - start) / args.seeds
        means.append(statistics.mean(finals))
        deviations.append(statistics.stdev(finals))
        print(f"{name:9} {lr:9.3g} {means[-1]:11.4f} {deviations[-1]:10.4f} {seconds:14.2f}")
    span = max(means) - min(means)
    pooled = math.sqrt(statistics.mean(deviation**2 for deviation in deviations))
    print(f"The means span {span:.4f}: {span / pooled:.1f} times the pooled deviation of a seed.")


if __name__ == "__main__":
    main()
