"""Sphere with N(0, 5²) added to each coordinate of the gradient. The loss itself is exact."""

from torch import Tensor

from optimizerbench.task import Noise


def loss(z: Tensor, noise: Noise) -> Tensor:
    # z - z.detach() is 0, with a slope of 1.
    return (z * z + 5 * noise.normal(z.shape) * (z - z.detach())).sum()
