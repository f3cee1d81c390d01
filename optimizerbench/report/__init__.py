"""Rankings for people to read."""

from optimizerbench.report.terminal import columns, ranking_table

__all__ = ["columns", "ranking_table"]
