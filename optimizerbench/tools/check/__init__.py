"""Short measurements that show whether an optimizer is sound, and which others it equals."""

from optimizerbench.tools.check.report import Report, check

__all__ = ["Report", "check"]
