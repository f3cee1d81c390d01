"""Publish a results folder, or rebuild the tables and figures from what is published.

python scripts/publish.py suite DIR NAME --command ... --hardware ... --time ... [--commit ...]
python scripts/publish.py costs NAME
python scripts/publish.py tables [--no-figures]
python scripts/publish.py animation
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import findings
from PIL import Image
from study import RESULTS

import optimizerbench as ob
from optimizerbench.report import table_of
from optimizerbench.results import Results, publish
from optimizerbench.results.costs import Cost
from optimizerbench.results.published.archive import INDEX, Archive, Costs, Provenance
from optimizerbench.results.published.suite import HISTORY_SEEDS
from optimizerbench.results.store import to_json

MOST_BYTES = 32_000_000
_SUFFIXES = {"markdown": "md", "csv": "csv", "latex": "tex"}
_TABLES = (
    "ranks",
    "losses",
    "speedup",
    "cost",
    "settings",
    "success",
    "views",
    "agreement",
    "flags",
)


def suites(root: Path) -> dict[str, Results]:
    indexes = sorted(root.glob(f"published/*/{INDEX}"))
    return {index.parent.name: ob.load(index.parent) for index in indexes}


def tables(results: Results) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each of a suite's table files."""
    yield "ranking.json", f"{to_json(results.ranking())}\n"
    for name in _TABLES:
        table = table_of(results, name)
        for form, suffix in _SUFFIXES.items():
            yield f"{name}.{suffix}", f"{table.render(form)}\n"


def _publish_suite(args: argparse.Namespace) -> None:
    head = ["git", "-C", str(RESULTS), "rev-parse", "HEAD"]
    commit = args.commit or subprocess.check_output(head, text=True).strip()
    about = Provenance(command=args.command, commit=commit, hardware=args.hardware, time=args.time)
    out = args.root / "published" / args.name
    publish(ob.load(args.folder), out, about, args.seeds, args.searches)
    total = _size(out.parent)
    print(f"{out}: {_size(out) / 1e6:.2f} MB; all suites: {total / 1e6:.2f} MB")
    if total > MOST_BYTES:
        raise ob.InputError(f"the published suites are over {MOST_BYTES / 1e6:g} MB; lower --seeds")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _measure_costs(args: argparse.Namespace) -> None:
    from optimizerbench.tools.costs import measure_costs

    results = ob.load(args.root / "published" / args.name)
    found: dict[str, dict[str, Cost]] = {task: {} for task in results.tasks}
    cells = [(task, name) for task in results.tasks for name in results.ranked(task)]
    measure_costs(results, cells, lambda task, name, cost: found[task].update({name: cost}))
    Archive(results.folder).write_costs(Costs(tasks=found))
    print(f"{results.folder}: {sum(map(len, found.values()))} of {len(cells)} costs")


def _write_tables(args: argparse.Namespace) -> None:
    for suite, results in suites(args.root).items():
        folder = args.root / "tables" / suite
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in tables(results):
            (folder / name).write_text(text, "utf-8", newline="\n")
        print(folder)
        if not args.no_figures:
            _write_figures(results, args.root / "figures" / suite)
    for page, text in findings.pages() if args.root.resolve() == RESULTS else ():
        page.write_text(text, "utf-8", newline="\n")
        print(page)


def _write_figures(results: Results, folder: Path) -> None:
    """Keep them as PNG in 256 colours, which is an eighth of the size of all three formats."""
    for path in ob.write_figures(results, folder):
        if path.suffix == ".png":
            Image.open(path).convert("RGB").quantize(dither=Image.Dither.NONE).save(
                path, optimize=True
            )
        else:
            path.unlink()
    print(folder)


def _write_animation(args: argparse.Namespace) -> None:
    print(ob.animate("ackley", out=args.root / "figures" / "animation.gif"))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root", type=Path, default=RESULTS, help="default: results/")
    commands = parser.add_subparsers(required=True)
    suite = commands.add_parser("suite", help="write published/NAME from a finished folder")
    suite.add_argument("folder", metavar="DIR")
    suite.add_argument("name", metavar="NAME")
    suite.add_argument("--command", required=True, help="the command that was run")
    suite.add_argument("--hardware", required=True, help="what it ran on")
    suite.add_argument("--time", required=True, help="how long it took")
    suite.add_argument("--commit", help="the commit that it ran at (default: HEAD)")
    suite.add_argument("--seeds", type=int, default=HISTORY_SEEDS, help="histories to keep")
    suite.add_argument("--searches", type=int, help="searches whose trials to keep (default: all)")
    suite.set_defaults(execute=_publish_suite)
    costs = commands.add_parser("costs", help="measure the costs of published/NAME again")
    costs.add_argument("name", metavar="NAME")
    costs.set_defaults(execute=_measure_costs)
    derived = commands.add_parser("tables", help="write tables/ and figures/ from published/")
    derived.add_argument("--no-figures", action="store_true")
    derived.set_defaults(execute=_write_tables)
    film = commands.add_parser("animation", help="write figures/animation.gif")
    film.set_defaults(execute=_write_animation)
    args = parser.parse_args(argv)
    try:
        args.execute(args)
    except ob.InputError as error:
        print(f"publish: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
