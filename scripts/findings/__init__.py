"""The tables in the manual that are computed from results/. publish.py writes them.

A page holds each one between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from study import RESULTS

from findings import article, evolution, field, prediction
from optimizerbench.report import Table

BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)
_PAGES = ("README.md", "docs/findings.md", "results/README.md", "results/study/README.md")
_TABLES: dict[str, Callable[[], Table]] = {
    table.__name__: table
    for table in (
        *(field.leaders, field.functions, field.grid, field.twins, field.provenance),
        *(prediction.language_models, prediction.transfer),
        *(evolution.family, evolution.duels),
        *(article.suites, article.variants, article.article, article.engines),
    )
}


def pages() -> Iterator[tuple[Path, str]]:
    """Yield each page with its tables computed anew."""
    for path in (RESULTS.parent / page for page in _PAGES):
        yield path, BLOCK.sub(_filled, path.read_text("utf-8"))


def _filled(block: re.Match[str]) -> str:
    return f"{block[1]}\n{_TABLES[block[2]]().render('markdown')}\n\n{block[3]}"
