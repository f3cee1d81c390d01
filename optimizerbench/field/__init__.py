"""What can be run."""

from optimizerbench.field.catalogue import fields
from optimizerbench.field.registry import check_keywords, get_entry, why_skipped

__all__ = ["check_keywords", "fields", "get_entry", "why_skipped"]
