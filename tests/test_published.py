import itertools
import json
import shutil
import subprocess
import sys

import made_up
import numpy as np
import publish as script
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from made_up import PROVENANCE

import optimizerbench as ob
from optimizerbench import resources
from optimizerbench.report import TABLES
from optimizerbench.report.pagedata import page_data
from optimizerbench.report.sensitivity import sensitivity
from optimizerbench.results import publish
from optimizerbench.results.published import coding

SUITE = {
    "tasks": ["rosenbrock-8", "ackley-8"],
    "optimizers": ["sgd", "adam", {"optimizer": "sgd", "name": made_up.HOSTILE}],
    "seeds": 6,
    "steps": 12,
    "tuning": {"budget": 2, "seeds": 1, "repeats": 2},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ob.run(SUITE, tmp_path_factory.mktemp("run"), jobs=1, engine="eager")


@pytest.fixture(scope="module")
def root(folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    about = [f"--{key}={value}" for key, value in PROVENANCE]
    assert not script.main(
        [f"--root={root}", "suite", str(folder.folder), "s", "--seeds=4", *about]
    )
    return root


@pytest.fixture
def published(root):
    return ob.load(root / "published" / "s")


def test_a_round_trip_keeps_every_table_and_record(folder, published):
    assert published.ranking() == folder.ranking()
    assert (published.suite, published.provenance) == (folder.suite, PROVENANCE)
    for name in TABLES:
        for view in ({}, {"after": 10}, {"by": "best"}, {"by": "mean-history"}, {"target": "1e1%"}):
            assert ob.table_of(published, name, **view) == ob.table_of(folder, name, **view)
    for name in ("ranks", "runs", "trials", "wins"):
        assert published.frame(name).equals(folder.frame(name))
    for task in folder.tasks:
        assert published.cells(task) == folder.cells(task)
        for name in folder.optimizers:
            assert published.histories(task, name).tobytes() == (
                folder.histories(task, name)[:4].tobytes()
            )


def test_the_report_differs_only_by_the_provenance(folder, published):
    def data(results):
        """Rank over time by the other rules needs every history."""
        page = page_data(results)
        for kind in page["kinds"]:
            for scope in (kind["overall"], *kind["tasks"]):
                for by in ("final", "best", "mean-history"):
                    del scope["early"][by]
        return page | {"name": ""}

    expected = data(folder)
    for kind in expected["kinds"]:
        kind["protocol"] += PROVENANCE
    assert data(published) == expected


def test_what_is_not_held_uses_the_histories_and_says_so(folder, published, caplog):
    table = ob.table_of(published, after=7)
    assert "seeds: 4, steps: 7" in table.title
    assert len(caplog.messages) == 1
    assert "only the first 4 seeds" in caplog.text
    assert (published.beats("ackley-8", after=7) == folder.beats("ackley-8", after=7)[:4]).all()
    assert "seeds: 4," in ob.table_of(published, "success", target=3).title


def test_a_shipped_suite_opens_by_name_without_torch(root, folder, tmp_path):
    (tmp_path / "s").mkdir()
    (tmp_path / "s" / "paper.tex").touch()
    code = f"""import pathlib, sys
from optimizerbench import cli
from optimizerbench import resources
from optimizerbench.report.pagedata import page_data
resources.shipped = lambda folder: pathlib.Path({str(root)!r})
assert cli.main(["rank", "s"]) == cli.main(["report", "s"]) == 0
assert "torch" not in sys.modules"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == f"{ob.table_of(folder).render(styled=False)}\nreport.html\n"


def test_an_unknown_name_lists_the_suites(root, monkeypatch):
    monkeypatch.setattr(resources, "shipped", lambda folder: root)
    with pytest.raises(ob.InputError, match="the published suites are s"):
        ob.load("papr")


def test_the_tables_in_results_follow_from_the_published_data(root):
    assert script.main([f"--root={root}", "tables", "--no-figures"]) == 0
    for results in (root, script.RESULTS):
        stored = {path: path.read_text("utf-8") for path in results.glob("tables/*/*")}
        assert stored == {
            results / "tables" / suite / name: text
            for suite, data in script.suites(results).items()
            for name, text in script.tables(data)
        }
        assert sum(p.stat().st_size for p in results.glob("published/*/*")) <= script.MOST_BYTES


def test_the_manual_is_rewritten_however_the_root_is_spelled(tmp_path, monkeypatch):
    page = tmp_path / "README.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(script, "RESULTS", tmp_path.resolve() / "results")
    monkeypatch.setattr(script.findings, "pages", lambda: [(page, "new")])
    assert script.main(["--root=elsewhere", "tables"]) == 0
    assert not page.exists()
    assert script.main(["--root=results", "tables"]) == 0
    assert page.read_text() == "new"


def test_publishing_again_gives_the_same_bytes(folder, published, tmp_path):
    for seeds in (1, 4):
        publish(folder, tmp_path, PROVENANCE, seeds)
    again, first = (
        {p.name: p.read_bytes() for p in f.iterdir()} for f in (tmp_path, published.folder)
    )
    assert again == first


def test_thinned_trials_leave_every_table_and_the_chosen_setting_as_they_were(tmp_path):
    suite = SUITE | {"optimizers": ["sgd", "adam"], "tuning": {"budget": 9, "repeats": 4}}
    folder = ob.run(suite, tmp_path / "run", jobs=0, engine="eager")
    thin = publish(folder, tmp_path / "thin", PROVENANCE, searches=1)
    assert thin.ranking() == folder.ranking()
    for name in TABLES:
        assert ob.table_of(thin, name) == ob.table_of(folder, name)
    for cell in itertools.product(folder.tasks, folder.optimizers):
        searches = thin.searches(*cell)
        counts = [len(search.trials) for search in searches]
        assert (counts[0], sorted(counts)[1] <= 3) == (9, True)
        assert {len(search.trials) + search.left_out for search in searches} == {9}
        assert sensitivity(thin, *cell).chosen == sensitivity(folder, *cell).chosen
        for one, other in zip(searches, folder.searches(*cell), strict=True):
            kept, tried = ([t.setting["lr"] for t in s.trials] for s in (one, other))
            assert (min(kept), max(kept), one.winner) == (min(tried), max(tried), other.winner)
    with pytest.raises(ob.InputError, match="at least 1 search"):
        publish(folder, tmp_path / "thin", PROVENANCE, searches=0)


def test_skipped_stopped_and_failed_cells_are_kept(tmp_path):
    field = {"a": [[2, 1]], "b": [[2, np.inf]], "c": None, "d": [[1, 1]]}
    made_up.write(tmp_path / "run", {"t-1": field}, errors={"b": "Oops"})
    path = next(p for p in tmp_path.glob("run/cells/*") if '"optimizer":"d"' in p.read_text())
    path.write_text(json.dumps(json.loads(path.read_text()) | {"seeds": 0, "stopped": "hung"}))
    folder = ob.load(tmp_path / "run")
    published = publish(folder, tmp_path / "out", PROVENANCE)
    assert published.ranking() == folder.ranking()
    assert (published.messages("t-1", "b"), published.stopped("t-1")) == (["Oops"], {"d": "hung"})
    path.unlink()
    with pytest.raises(ob.InputError, match="lacks d"):
        publish(ob.load(tmp_path / "run"), tmp_path / "out", PROVENANCE)


def test_other_files_are_not_replaced(folder, tmp_path):
    (tmp_path / "mine.npz").touch()
    with pytest.raises(ob.InputError, match="not empty"):
        publish(folder, tmp_path, PROVENANCE)


def test_damage_and_other_formats_are_named(published, tmp_path):
    shutil.copytree(published.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "ackley-8.npz").write_bytes(b"cut short")
    with pytest.raises(ob.InputError, match=r"cannot read .*ackley-8\.npz"):
        ob.load(tmp_path).ranking()
    (tmp_path / "published.json").write_text('{"format": 3}')
    with pytest.raises(ob.InputError, match="format 3"):
        ob.load(tmp_path)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(arrays(st.sampled_from([np.float32, np.float64]), st.tuples(*[st.integers(1, 7)] * 3)))
def test_the_coding_keeps_every_bit(histories):
    restored = coding.unpack_histories(coding.pack_histories(histories))
    assert (restored.shape, restored.tobytes()) == (histories.shape, histories.tobytes())


def test_twins_are_stored_once_and_a_line_leaves_no_residue():
    packed = coding.pack_histories(np.tile(np.arange(512, 612, dtype=np.float32), (3, 2, 1)))
    assert packed["history-bytes"].shape == (4, 1, 100)
    assert not packed["history-bytes"][..., 3:].any()
