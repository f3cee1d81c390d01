"""Short measurements that show whether an optimizer is sound, and which others it equals."""

from optimizerbench.health.report import Finding, Report, check
from optimizerbench.health.twins import twins_among

__all__ = ["Finding", "Report", "check", "twins_among"]
