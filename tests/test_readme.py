"""The README's example runs, and the manual's links lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_python_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    names = {}
    exec(example, names)
    assert names["adam"].shape == (4, 200)
    assert (names["adam"][:, -1] < names["adam"][:, 0]).all()


def test_links_lead_to_files():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert len(links) > 20
    assert [link for link in links if not link.exists()] == []
