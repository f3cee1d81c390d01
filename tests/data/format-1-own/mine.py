import torch
from helper import squashed


class Mine(torch.optim.Optimizer):
    """Gradient descent on a squashed gradient."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.param_groups[0]["lr"] * squashed(p.grad)
