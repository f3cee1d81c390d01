"""Place new optimizers in a stored field."""

from optimizerbench.tools.compare.verdicts import compare

__all__ = ["compare"]
