"""Place new optimizers in a stored field."""

from optimizerbench.tools.compare.comparison import Comparison
from optimizerbench.tools.compare.contest import compare

__all__ = ["Comparison", "compare"]
