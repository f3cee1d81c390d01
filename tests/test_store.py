import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from optimizerbench import HarnessError, InputError, load, run
from optimizerbench.records import Result, as_setting
from optimizerbench.results.store import Choice, Runs, Store
from optimizerbench.results.store.files import atomic

SETTING = as_setting({"lr": 0.1, "betas": [0.9, None]})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_runs_come_back_exactly_and_pandas_reads_them(tmp_path, dtype):
    histories = np.random.default_rng(0).random((5, 7)).astype(dtype)
    histories[1, 3:] = np.inf
    for seeds in ([3, 0], [4, 1, 2]):
        results = [Result(histories[s], "failed", "eager", "cpu", "é" * s) for s in seeds]
        Runs(tmp_path).add([(SETTING, s) for s in seeds], results, Choice("compiled", ""))
    runs, pairs = Runs(tmp_path), [(SETTING, seed) for seed in range(5)]
    np.testing.assert_array_equal(runs.histories(pairs), histories, strict=True)
    assert runs.texts(pairs, "message") == ["é" * seed for seed in range(5)]
    assert runs.missing([*pairs, (SETTING, 5), ((), 0)]) == [(SETTING, 5), ((), 0)]
    assert runs.choice() == ("compiled", "")
    frame = pd.read_parquet(tmp_path).sort_values("seed")
    np.testing.assert_array_equal(np.stack(frame.history), histories)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_validation_losses_and_metrics_come_back_exactly(tmp_path, dtype):
    series = np.random.default_rng(0).random((3, 4)).astype(dtype)
    series[1, 2:], metrics = np.inf, np.array([0.1, np.nan, 0.3])
    for seeds in ([2, 0], [1]):
        ran = np.ones(7, dtype), "completed", "eager", "cpu"
        results = [Result(*ran, validation=series[s], metric=metrics[s]) for s in seeds]
        Runs(tmp_path).add([(SETTING, s) for s in seeds], results, Choice("eager", ""))
    runs, pairs = Runs(tmp_path), [(SETTING, seed) for seed in range(3)]
    np.testing.assert_array_equal(runs.validation(pairs), series, strict=True)
    np.testing.assert_array_equal(runs.metrics(pairs), metrics, strict=True)
    about = pq.read_schema(runs.files()[0]).metadata[b"optimizerbench"]
    assert json.loads(about)["format"] == 2


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(HarnessError, match="No space"), atomic(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"file": "old"}


@pytest.mark.parametrize(
    ("name", "cause"), [("manifest.json", "format 3"), ("notes.txt", "not a results folder")]
)
def test_a_foreign_folder_is_refused(tmp_path, name, cause):
    (tmp_path / name).write_text('{"format": 3}')
    with pytest.raises(InputError, match=cause):
        Store(tmp_path).manifest()


def test_a_folder_of_format_1_is_read():
    results = load(Path(__file__).parent / "data" / "format-1")
    assert results.winners("sphere-4", "sgd") == [(("lr", 0.4),)]
    losses = results.histories("sphere-4", "sgd")
    # The start is uniform in the box, drawn after the offset. A step multiplies the loss by 0.04.
    generators = [np.random.default_rng(seed) for seed in range(3)]
    starts = [(rng.normal(), (rng.uniform(-10, 10, 4) ** 2).sum())[1] for rng in generators]
    np.testing.assert_allclose(losses, np.outer(starts, 0.04 ** np.arange(5)), rtol=1e-4)
    assert results.statuses("sphere-4", "wild") == ["diverged"] * 3
    assert results.ranking()["overall"]["average_rank"] == {"sgd": 1, "wild": 0}


def test_keys_that_a_later_release_added_are_ignored(tmp_path):
    original = Path(__file__).parent / "data" / "format-1"
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for table in (manifest, manifest["suite"], manifest["suite"]["tuning"]):
        table["novel"] = 1
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert load(tmp_path).ranking() == load(original).ranking()


def test_the_format_that_is_written_is_the_fixtures(tmp_path):
    data = Path(__file__).parent / "data"
    run(data / "format-1.toml", tmp_path, jobs=0, device="cpu")
    old, new = (pq.read_schema(next(f.glob("runs/*/*"))) for f in (data / "format-1", tmp_path))
    assert old.equals(new, check_metadata=True)
    assert load(tmp_path).manifest.protocol == load(data / "format-1").manifest.protocol
