import json
import shutil

import pandas as pd
import pytest
from sweeps import contents, everything

import optimizerbench as ob
from optimizerbench import engine
from optimizerbench.cli import main
from optimizerbench.experiment import job

SUITE = {
    "tasks": ["sphere-6", "ackley-5"],
    "optimizers": ["sgd", "adam", "lion"],
    "seeds": 3,
    "steps": 6,
    "tuning": {"budget": 3, "seeds": 1, "repeats": 2},
}


def run(out, **overrides):
    return ob.run(SUITE, out, **{"engine": "eager", "device": "cpu", "jobs": 0} | overrides)


def merge(*sources, out):
    return main(["merge", *map(str, sources), f"--out={out}"])


def rows(folder):
    return sum(len(pd.read_parquet(path)) for path in folder.glob("runs/*/*"))


def test_overlapping_parts_join_into_the_whole(tmp_path):
    a, b, c, whole, out = (tmp_path / name for name in ("a", "b", "c", "whole", "out"))
    run(a, optimizers=["sgd", "adam"], seeds=2)
    run(b, optimizers=["adam", "lion"], tasks=["sphere-6"])
    run(c, optimizers=["lion"], tasks=["ackley-5"])
    sources = [contents(folder) for folder in (a, b, c)]
    assert merge(a, b, out=out) == 0
    assert ob.load(out).ranking()["tasks"]["ackley-5"]["missing"] == ["lion"]
    assert merge(c, a, out=out) == 0
    assert [contents(folder) for folder in (a, b, c)] == sources
    assert everything(ob.load(out)) == everything(run(whole, seeds=2))
    assert (out / "ranking.json").read_text() == (whole / "ranking.json").read_text()
    assert rows(out) == rows(whole) + 3
    assert contents(out / "costs") == contents(c / "costs") | contents(b / "costs") | contents(
        a / "costs"
    )
    assert everything(run(out)) == everything(run(whole))
    assert rows(out) == rows(whole)


def test_an_interrupted_folder_gives_its_runs(tmp_path):
    run(tmp_path / "a")
    shutil.rmtree(tmp_path / "a" / "cells")
    assert merge(tmp_path / "a", out=tmp_path / "out") == 0
    assert rows(tmp_path / "out") == 6 * (6 + 3)


def other_steps(folder, monkeypatch):
    run(folder, steps=5)


def other_space(folder, monkeypatch):
    run(folder, optimizers=[{"optimizer": "sgd", "space": {"lr": [0.1, 0.2]}}])


def other_losses(folder, monkeypatch):
    def compute(*arguments, original=engine.compute):
        results = original(*arguments)
        results[0].history[0] *= 1 + 1e-6
        return results

    monkeypatch.setattr(engine, "compute", compute)
    run(folder)


def other_engine(folder, monkeypatch):
    choice = job.Choice
    monkeypatch.setattr(job, "Choice", lambda *_: choice("compiled", ""))
    monkeypatch.setattr(
        engine, "compiled_in_pieces", lambda u, d, *_: [engine.compute(u, "eager", d)]
    )
    run(folder)


def manifest_with(**keys):
    def make(folder, monkeypatch):
        manifest = run(folder).manifest.model_dump() | keys
        (folder / "manifest.json").write_text(json.dumps(manifest))

    return make


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (other_steps, "steps is 6 in one and 5 in the other"),
        (other_space, "`space` of optimizer sgd"),
        (other_losses, "has other losses"),
        (other_engine, "ran on two engines"),
        (manifest_with(device="cuda"), "the device is 'cpu' in one and 'cuda'"),
        (manifest_with(versions={"torch": "1.0"}), "torch is"),
        (manifest_with(format=3), "format 3"),
        (lambda *_: None, "there are no results"),
    ],
)
def test_a_conflict_is_refused_and_nothing_is_written(tmp_path, monkeypatch, capsys, make, cause):
    a, b = tmp_path / "a", tmp_path / "b"
    run(a)
    make(b, monkeypatch)
    before = contents(a)
    assert merge(a, b, out=tmp_path / "out") == merge(b, out=a) == 2
    assert capsys.readouterr().err.count(cause) == 2
    assert not (tmp_path / "out").exists()
    assert contents(a) == before
