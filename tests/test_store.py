import numpy as np
import pandas as pd
import pytest

from optimizerbench import HarnessError, InputError
from optimizerbench.records import Result, as_setting
from optimizerbench.store import Choice, Runs, Store
from optimizerbench.store.files import atomic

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


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(HarnessError, match="No space"), atomic(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"file": "old"}


@pytest.mark.parametrize(
    ("name", "cause"), [("manifest.json", "format 2"), ("notes.txt", "not a results folder")]
)
def test_a_foreign_folder_is_refused(tmp_path, name, cause):
    (tmp_path / name).write_text('{"format": 2}')
    with pytest.raises(InputError, match=cause):
        Store(tmp_path).manifest()
