"""Suite files as people write them."""

import pytest
from sweeps import LOGGED

from optimizerbench import InputError
from optimizerbench.experiment.plan import plan
from optimizerbench.suite import read_suite

PLAIN = 'tasks = ["ackley-10k"]\noptimizers = ["adam", "sgd"]\nseeds = 2\n'


def planned(path, **overrides):
    cells = plan(read_suite(path, **overrides))
    return [(cell.task.name, cell.entry.name, cell.key, cell.planned()) for cell in cells]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        "\ufeff" + PLAIN,
        PLAIN.replace("adam", "Adam").replace("sgd", " SGD "),
        PLAIN.replace("ackley-10k", "ackley-10000"),
        PLAIN.replace("ackley-10k", "Ackley-10K"),
        PLAIN.replace('["ackley-10k"]', '"ackley-10k"'),
        PLAIN.replace('"ackley-10k"', '"ackley-10k", "Ackley-10000"'),
        PLAIN.replace('"sgd"', '"sgd", "Adam", "sgd"'),
    ],
)
def test_a_spelling_changes_nothing(tmp_path, text):
    (tmp_path / "plain.toml").write_text(PLAIN)
    (tmp_path / "typed.toml").write_bytes(text.encode())
    assert planned(tmp_path / "typed.toml") == planned(tmp_path / "plain.toml")


def test_a_field_or_a_suite_may_have_capitals():
    assert planned("Quick", optimizers=["Article"]) == planned("quick", optimizers=["article"])


def test_paths_start_at_the_suite_and_may_have_spaces_and_accents(tmp_path, monkeypatch):
    folder = tmp_path / "mes expériences"
    (folder / "code à moi").mkdir(parents=True)
    (folder / "code à moi" / "mon opt.py").write_bytes(LOGGED.replace("\n", "\r\n").encode())
    (folder / "vallée.py").write_text("def loss(x):\n    return x.abs().sum()")
    text = 'tasks = ["vallée.py-10K"]\noptimizers = ["code à moi/mon opt.py:Logged", "sgd"]'
    (folder / "suite n°1.toml").write_text(text, "utf-8")
    monkeypatch.chdir(tmp_path)
    whole = planned("mes expériences/suite n°1.toml")
    assert [cell[:2] for cell in whole] == [("vallée-10k", "Logged"), ("vallée-10k", "sgd")]
    for task in ("vallée-10k", "vallée-10000"):
        assert planned(folder / "suite n°1.toml", tasks=[task], optimizers=["logged"]) == whole[:1]


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "s.toml").write_text(PLAIN, "utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_suite(tmp_path / "s.toml")
