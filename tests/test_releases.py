"""A stored field, met by other releases of torch and pytorch-optimizer than it was run with."""

import contextlib
import importlib.metadata
from unittest import mock

import numpy as np
import pytest
from sweeps import contents, note_runs

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.experiment import releases
from optimizerbench.results.store import Store
from optimizerbench.usercode import libraries, source

HERE = {"jobs": 0, "device": "cpu"}
SUITE = {
    "tasks": ["sphere-6"],
    "optimizers": ["adam", "lion", "lookahead", "esgd"],
    "seeds": 2,
    "steps": 7,
    "tuning": {"budget": 2, "seeds": 1, "repeats": 1},
}


@contextlib.contextmanager
def installed(library, release):
    def version(name, usual=importlib.metadata.version):
        return release if name == library else usual(name)

    def named(top, usual=libraries.release):
        return f"{top} {release}" if top == library.replace("-", "_") else usual(top)

    releases.installed.cache_clear()
    with (
        mock.patch.object(importlib.metadata, "version", version),
        mock.patch.object(libraries, "release", named),
        mock.patch.object(source, "release", named),
    ):
        yield
    releases.installed.cache_clear()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIMIZERBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def computed(monkeypatch):
    return note_runs(monkeypatch, SUITE["steps"])


def seeds_of(runs, name):
    return sorted(run.seed for run in runs if run.entry.name == name and run.seed < 100)


@pytest.mark.parametrize("library", ["torch", "pytorch-optimizer"])
@pytest.mark.parametrize("more", [{"seeds": 3}, {"tasks": ["ackley-5"]}])
def test_the_field_runs_on_the_installed_releases_and_says_so(library, more, computed, caplog):
    field = ob.run(SUITE, "field", **HERE)
    expected = ob.compare("sgd", against=field, out="same", **more, **HERE).standings()
    assert "was run with" not in caplog.text
    computed.clear()
    with installed(library, "99.0"):
        found = ob.compare("sgd", against=field, **more, **HERE).standings()
    assert found.average_rank == expected.average_rank
    for name in SUITE["optimizers"]:
        assert seeds_of(computed, name) == list(range(more.get("seeds", 2)))
    (line,) = [line for line in caplog.messages if "was run with" in line]
    assert line == (
        f"the field field was run with {library} {releases.installed(library)}; "
        f"whatever runs here uses {library} 99.0"
    )


def test_a_member_is_placed_without_running(computed):
    field = ob.run(SUITE, "field", **HERE)
    computed.clear()
    with installed("torch", "99.0"):
        assert ob.compare("adam", "lookahead", against=field, **HERE).newcomers == [
            "adam",
            "lookahead",
        ]
    assert computed == []


def test_a_cell_never_holds_runs_of_two_releases_of_torch(computed, caplog):
    def run(seeds):
        computed.clear()
        results = ob.run(SUITE, "out", optimizers=["lion"], seeds=seeds, **HERE)
        assert np.isfinite(results.histories("sphere-6", "lion")[:, 0]).sum() == seeds
        return results.cell("sphere-6", "lion").runs, seeds_of(computed, "lion")

    first, _ = run(2)
    before = contents(Store("out").folder / "runs")
    with installed("torch", "99.0"):
        assert run(2) == (first, [])
        second, seeds = run(3)
        assert (second != first, seeds) == (True, [0, 1, 2])
        assert run(4) == (second, [3])
    assert sum("lion come from another release" in line for line in caplog.messages) == 1
    assert before.items() < contents(Store("out").folder / "runs").items()
    assert run(5) == (first, [2, 3, 4])


def test_a_merge_mixes_no_releases_either(capsys):
    ob.run(SUITE, "old", optimizers=["lion"], **HERE)
    with installed("torch", "99.0"):
        for out in ("old", "new"):
            ob.run(SUITE, out, optimizers=["lion"], **HERE)
        assert main(["merge", "old", "new", "--out", "both"]) == 2
    assert "the torch of runs/" in capsys.readouterr().err
