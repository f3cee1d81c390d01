"""The published format: results that are small enough to ship, described in docs/published.md."""
