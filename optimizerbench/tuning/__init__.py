"""Which settings to try."""

from optimizerbench.tuning.search import propose, settings_offered
from optimizerbench.tuning.space import Space, default_rules, is_value, space_of

__all__ = [
    "Space",
    "default_rules",
    "is_value",
    "propose",
    "settings_offered",
    "space_of",
]
