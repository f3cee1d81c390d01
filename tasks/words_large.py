"""The task `words` at about ten times the work: twice as wide and as deep, on larger batches."""

import words
from torch import nn

BATCH_SIZE = 64
datasets = words.datasets
loss = words.loss


def model() -> nn.Module:
    return words.Transformer(width=64, depth=4, num_heads=4)
