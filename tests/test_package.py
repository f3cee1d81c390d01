"""The package as a whole: its wheel and its imports."""

import graphlib
import os
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import optimizerbench as ob

ROOT = Path(__file__).resolve().parents[1]


def pip(*arguments):
    offline = ["--no-deps", "--no-index", "--disable-pip-version-check", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", ROOT, "--no-build-isolation", "--wheel-dir", folder)
    (path,) = folder.glob("*.whl")
    return path


def test_the_wheel_runs_outside_the_checkout(wheel, tmp_path):
    target, home = tmp_path / "site", tmp_path / "home"
    pip("install", wheel, "--target", target)
    home.mkdir()
    # The dependencies are this environment's, and the wheel comes before its editable install.
    env = os.environ | {"PYTHONPATH": str(target), "OPTIMIZERBENCH_CACHE": str(home / "cache")}

    def printed(*command):
        return subprocess.check_output(command, cwd=home, env=env, text=True)

    assert wheel.stat().st_size < 45e6
    assert {path.name for path in target.glob("[!o]*")} == {"bin"}
    code = "from optimizerbench import resources as r; print(r.__file__); print(r.shipped('tasks'))"
    module, tasks = map(Path, printed(sys.executable, "-c", code).splitlines())
    assert module.is_relative_to(target.resolve())
    assert tasks.is_relative_to(target.resolve())

    # These import the files beside them, and published results are found by these keys.
    names = ["words-large", "autoencoder"]
    code = f"import optimizerbench as ob; print(*(ob.get_task(n).code.digest for n in {names}))"
    keys = [ob.get_task(name).code.digest for name in names]
    assert printed(sys.executable, "-c", code).split() == keys

    program = target / "bin" / "optimizerbench"
    paper = ob.table_of(ob.load(ROOT / "results" / "published" / "paper"))
    assert printed(program, "rank", "paper") == f"{paper.render(styled=False)}\n"
    assert "ackley-DIM" in printed(program, "list", "tasks")
    assert printed(program, "report", "transfer") == "report.html\n"
    tiny = "--tasks=sphere-4", "--optimizers=sgd,adam", "--seeds=2", "--steps=20"
    printed(program, "run", "quick", *tiny, "--engine=eager", "--device=cpu", "--jobs=1", "--out=o")
    results = ob.load(home / "o")
    for name in ("sgd", "adam"):
        losses = results.histories("sphere-4", name)
        assert (losses[:, -1] < losses[:, 0]).all()


def test_no_module_is_in_an_import_circle():
    """The import linter compares siblings, and misses a module that imports its own package."""
    graph = grimp.build_graph("optimizerbench", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("optimizerbench.records") < order.index("optimizerbench.suite")
