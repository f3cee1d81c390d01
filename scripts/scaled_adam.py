"""Adam with its step size multiplied inside. Tuned fairly, each is as good as Adam."""

from typing import Any

import torch


class _Scaled(torch.optim.Adam):
    FACTOR = 1.0

    def __init__(
        self, params: Any, lr: float = 1e-3, betas: Any = (0.9, 0.999), weight_decay: float = 0
    ) -> None:
        super().__init__(params, lr * self.FACTOR, betas, weight_decay=weight_decay)


class Smaller(_Scaled):
    FACTOR = 1e-5


class Shifted(_Scaled):
    FACTOR = 1.6


class Larger(_Scaled):
    FACTOR = 1e5
