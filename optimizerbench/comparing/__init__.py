"""Place new optimizers in a stored field."""

from optimizerbench.comparing.comparison import Comparison
from optimizerbench.comparing.contest import compare

__all__ = ["Comparison", "compare"]
