"""Optimizers side by side on a function of two variables, as a GIF. This needs torch."""

from optimizerbench.tools.animate.film import animate

__all__ = ["animate"]
