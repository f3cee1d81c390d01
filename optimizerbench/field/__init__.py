"""What can be run."""

from optimizerbench.field.catalogue import fields
from optimizerbench.field.registry import (
    check_keywords,
    check_required,
    get_entry,
    keywords_of,
    squared_side,
    why_skipped,
)

__all__ = [
    "check_keywords",
    "check_required",
    "fields",
    "get_entry",
    "keywords_of",
    "squared_side",
    "why_skipped",
]
