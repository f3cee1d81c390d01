"""Folders with a training task, costs and a comparison, as this format first wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import optimizerbench as ob
from optimizerbench.report import TABLES

DATA = Path(__file__).parent / "data"
FOLDERS = {"format-2": {"adamw", "sgd"}, "format-2-comparison": {"adamw", "sgd", "lion"}}


@pytest.mark.parametrize("name", FOLDERS)
def test_it_opens_whole(name, tmp_path):
    for folder in FOLDERS:
        shutil.copytree(DATA / folder, tmp_path / folder)
    results = ob.load(tmp_path / name)
    assert json.loads((DATA / name / "manifest.json").read_text())["format"] == 2
    stored, ranking = json.loads((DATA / name / "ranking.json").read_text()), results.ranking()
    for key in ("overall", "train"):
        assert ranking[key]["average_rank"] == stored[key]["average_rank"]
        assert ranking[key]["average_rank"].keys() == FOLDERS[name]
    assert results.cell("autoencoder", "sparseadam").skipped
    assert len(results.frame("costs")) == 2 * len(FOLDERS[name])
    assert results.cost("sphere-4", "adamw").state_bytes == 2 * 4 * 4 + 4
    assert np.isfinite(results.frame("histories").loss).sum() == 2 * len(FOLDERS[name]) * 2 * 10
    assert all(ob.table_of(results, table).train.rows for table in TABLES)
    assert ob.write_report(results, tmp_path / "report.html").is_file()


def test_the_validation_losses_are_those_in_the_files():
    results = ob.load(DATA / "format-2")
    for name in FOLDERS["format-2"]:
        rows = pq.read_table(DATA / "format-2" / "runs" / results.cell("autoencoder", name).runs)
        held = {row["seed"]: row["validation"] for row in rows.to_pylist()}
        assert results.validation("autoencoder", name).tolist() == [held[0], held[1]]
