"""Short measurements that show whether an optimizer is sound, and which others it equals."""

from optimizerbench.health.report import Report, check

__all__ = ["Report", "check"]
