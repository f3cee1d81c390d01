"""The manual's commands and examples run as they are written, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from optimizerbench.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [
        *ROOT.glob("*.md"),
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("results/README.md"),
        *ROOT.glob("results/study/*.md"),
    ]
}
BLOCKS = {page: re.findall(r"```(\w*)\n(.*?)```", text, re.S) for page, text in PAGES.items()}
FILES = {
    name[1]: text
    for blocks in BLOCKS.values()
    for _, text in blocks
    if (name := re.match(r"# (\w+\.(?:py|toml))\n", text))
}
"""A block that starts with a file's name is that file, on every page."""

SYNOPSIS = re.compile(r"[\[|]|\b(DIR|SUITE)\b")
LONG = re.compile(r"optimizerbench run (paper|grid|all|transfer)\b")
"""These are only planned."""
ELSEWHERE = re.compile(r"--cluster|merge first|SLURMCluster")
"""These need a cluster, or the folders of long runs."""


def commands(text):
    lines = (line for line in text.splitlines() if line.startswith("optimizerbench "))
    return [line for line in lines if not SYNOPSIS.search(line) and not ELSEWHERE.search(line)]


def is_example(kind, text):
    return kind == "python" and text not in FILES.values() and not ELSEWHERE.search(text)


@pytest.mark.parametrize(
    "page",
    [p for p in sorted(PAGES) if any(is_example(*b) or commands(b[1]) for b in BLOCKS[p])],
)
def test_a_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")
    for kind, text in BLOCKS[page]:
        if is_example(kind, text):
            exec(text, {"__name__": "__main__"})
        for line in commands(text):
            arguments = shlex.split(line, comments=True)[1:] + ["--dry-run"] * bool(
                LONG.match(line)
            )
            status, printed = main(arguments), capsys.readouterr().out
            assert status == ("# exits 1" in line), line
            assert printed.strip(), line


def test_the_suite_files_in_the_manual_can_be_planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_opt.py").write_text(FILES["my_opt.py"], "utf-8")
    suites = [text for blocks in BLOCKS.values() for kind, text in blocks if kind == "toml"]
    assert suites
    for text in suites:
        Path("suite.toml").write_text(text, "utf-8")
        assert main(["run", "suite.toml", "--dry-run"]) == 0


def test_links_lead_to_files_and_headings():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = [
        ((ROOT / page).parent / target if target else ROOT / page, anchor)
        for page, text in PAGES.items()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text)
    ]
    assert len(links) > 20
    assert [(p, a) for p, a in links if not p.exists() or (a and a not in anchors(p))] == []
