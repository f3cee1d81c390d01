"""Place new optimizers in a stored field."""

from optimizerbench.tools.compare.contest import compare

__all__ = ["compare"]
