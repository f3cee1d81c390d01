"""What changes a key, and what must not."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import optimizerbench as ob
from optimizerbench import engine, field, records, resources, suite
from optimizerbench.experiment import members
from optimizerbench.records import Run, digest
from optimizerbench.results.published.archive import shipped_suites
from optimizerbench.usercode import source, syntax, tensors


def with_field(kind, **defaults):
    added = [(name, object, dataclasses.field(default=v)) for name, v in defaults.items()]
    return dataclasses.make_dataclass("Later", added, bases=(kind,), frozen=True)


def test_a_new_field_of_a_record_counts_only_away_from_its_default():
    run = records.Run(field.get_entry("adam"), (), ob.get_task("sphere-4"), 0)
    for record in (run, run.task, run.entry, run.entry.convention):
        later = with_field(type(record), patience=0.0, cadence=0.0)
        keys = [
            digest(later(**vars(record), **new)) for new in ({}, {"patience": 1}, {"cadence": 1})
        ]
        assert keys[0] == digest(record)
        assert len(set(keys)) == 3
    later = with_field(records.Run, patience=0.0)(
        **vars(run) | {"seed": 7, "setting": (("lr", 1),)}
    )
    assert (later.cell_key, later.cell.seed) == (run.cell_key, 0)
    warm = dataclasses.replace(later, patience=0.1)
    assert (warm.cell_key != run.cell_key, warm.cell.patience) == (True, 0.1)


def test_a_new_key_or_another_default_method_leaves_a_protocol_alone():
    class Tuning(suite.Tuning):
        method: str = "adaptive"
        rounds: int = 3

    class Later(suite.Suite):
        patience: float = 0.0
        tuning: Tuning

    stored = ob.load("paper")
    keys = stored.manifest.suite
    assert Later(**keys).protocol == stored.suite.protocol
    changes = [{}, {"patience": 0.1}]
    changes += [{"tuning": keys["tuning"] | new} for new in ({"rounds": 4}, {"method": "adaptive"})]
    assert len({Later(**keys | change).protocol for change in changes}) == 4


@pytest.mark.parametrize("name", sorted(shipped_suites()))
def test_published_cells_keep_their_keys(name):
    stored, lines = ob.load(name), set()
    manifest = stored.manifest
    assert manifest.protocol == digest(records.PROTOCOL_VERSION, stored.suite.protocol)
    tasks = {n: ob.get_task(n, stored.suite.box, stored.suite.offset) for n in stored.tasks}
    own = [n for n, described in manifest.optimizers.items() if not described.version]
    codes = {n: task.code for n, task in tasks.items()} | {n: field.get_entry(n).code for n in own}
    for each, code in codes.items():
        if code.digest != (key := (manifest.tasks | manifest.optimizers)[each].code):
            lines.add(f'{code.digest} = "{key}"  # {each}')
    assert not lines, "\n".join(["if no number has changed, put in configs/keys.toml:", *lines])
    assert all(digest(task) == manifest.tasks[n].id for n, task in tasks.items())
    for each in own:
        found = members.member(manifest, stored.suite, each)
        for task in tasks.values():
            run = records.Run(found.entry, (), task, 0, stored.suite.steps)
            assert run.cell_key == stored.cell(task.name, each).runs


def test_an_edit_to_shipped_code_changes_only_its_own_keys(tmp_path):
    for folder in ("optimizerbench", "tasks", "configs"):
        shutil.copytree(resources.shipped("tasks").parent / folder, tmp_path / folder)
    edits = {
        "optimizerbench/optim/lmmaes.py": ("import torch\n", "import torch\ntorch.ones(1)\n"),
        "optimizerbench/optim/esgd.py": ("class ESESGD(", "@str\nclass Other: ...\nclass ESESGD("),
        "optimizerbench/optim/es.py": ("class EvoAdam(", "class Other: ...\nclass EvoAdam("),
        "optimizerbench/optim/noise.py": ('"""Return', '"""Give'),
        "tasks/sphere.py": ("(z * z).sum()", "(\n        z*z  # a bowl\n    ).sum()"),
        "tasks/ackley.py": ("-20 *", "-21 *"),
    }
    for file, edit in edits.items():
        text = (tmp_path / file).read_text()
        assert edit[0] in text
        (tmp_path / file).write_text(text.replace(*edit))
    targets = [f"optimizerbench.optim:{name}" for name in ("LMMAES", "ESGD", "ES", "CMAES")]
    codes = f"[source.describe(t) for t in {targets}]"
    codes += " + [ob.get_task(f'{name}-4').code for name in ('sphere', 'ackley')]"
    script = "import optimizerbench as ob; from optimizerbench.usercode import source\n"
    script += f"print(*(code.digest for code in {codes}))"
    edited = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    same = [code.digest == key for code, key in zip(eval(codes), edited.split(), strict=True)]
    assert same == [False, False, True, True, True, False]


FILE = '''"""Two optimizers and a task."""
import torch
from helper import gain, unused
RATE, FLOOR = 0.5, 0.0
OTHER_RATE = 2
class Mine(torch.optim.SGD):
    """Mine."""
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p -= RATE * gain(p.grad)
class Other(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        return OTHER_RATE * unused()
def loss(z):
    return (z * z).sum()
if __name__ == "__main__":
    print(Other, 1)
'''
HELPER = "def gain(g):\n    return g * 3\ndef unused():\n    return 4\n"


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ('"""Mine."""', '"""Better."""  # truly', ""),
        ('"""Two optimizers and a task."""', "", ""),
        ('[0]["params"]', "[\n  0]['params']", ""),
        ("OTHER_RATE = 2", "import math\nOTHER_RATE = math.pi", ""),
        ("return OTHER_RATE", "return -OTHER_RATE", ""),
        ("return 4", "return 5", ""),
        ("print(Other, 1)", "print(Other, 2)", ""),
        ("0.5, 0.0", "0.25, 0.0", "optimizer"),
        ("g * 3", "g * 3.0", "optimizer"),
        ("p -= RATE", "p += RATE", "optimizer"),
        ("(z * z)", "(z * z * z * z)", "task"),
        ("def loss", "BOX = (-10.0, 10.0)\ndef loss", "task"),
        ("def loss", "Mine.extra = 1\ndef loss", "optimizer task"),
        ("def unused", "gain.__doc__ = str(1)\ndef unused", "optimizer task"),
    ],
)
def test_only_an_edit_that_can_matter_changes_a_users_key(tmp_path, old, new, changed):
    def keys(*edit):
        (tmp_path / "mine.py").write_text(FILE.replace(*edit))
        (tmp_path / "helper.py").write_text(HELPER.replace(*edit))
        optimizer, task = f"{tmp_path / 'mine.py'}:Mine", f"{tmp_path / 'mine.py'}-4"
        return {"optimizer": digest(field.get_entry(optimizer)), "task": digest(ob.get_task(task))}

    before, after = keys("", ""), keys(old, new)
    assert [kind for kind in before if before[kind] != after[kind]] == changed.split()


@pytest.mark.parametrize(
    "reach",
    [
        "def main(): return globals()['f' + 'ar']()",
        "import sys\ndef main(): return getattr(sys.modules[__name__], 'f' + 'ar')()",
        "def main(): return eval('f' + 'ar()')",
        "ALL = []\ndef main(): return ALL[0]()\n@ALL.append",
        "class Base: ...\ndef main(): return Base.__subclasses__()",
        "def main(): return TABLE['a']()\nTABLE = {'a': lambda: far()}",
    ],
)
def test_a_definition_that_is_reached_without_its_name_counts(reach):
    texts = [f"{reach}\ndef far(): return {value}" for value in (1, 2)]
    assert len({syntax.fingerprint({"": text}, ["main"]) for text in texts}) == 2


def test_a_fingerprint_is_the_same_in_every_release_of_python():
    text = "def f(a, *, b=None):\n    return f'{a!r:>{b}} {a=}' 'é', u'x', [], {**a}, lambda: 1j"
    assert syntax.fingerprint({"": text}, ["f"]) == "fd4b870e1b5c717c8b981590"


def test_a_docstring_is_no_part_of_a_class_in_memory():
    def key(docstring):
        exec(
            f"class Mine:\n def step(self):\n  {docstring}\n  print(1)", scope := {"__name__": "a"}
        )
        return source.describe_live(scope["Mine"]).digest

    assert key("") == key("'One.'") == key("'Two.'") != key("print('Two.')")


def test_a_subclass_of_a_shipped_optimizer_depends_on_it(tmp_path, monkeypatch):
    path = Path(tmp_path, "mine.py")
    path.write_text("from optimizerbench.optim import ESGD\nclass Mine(ESGD): pass")
    keys = []
    for edited in ("", "CMAES", "ESGD"):
        source.forget()
        own = "optimizerbench.usercode.shipped._own_optimizer"
        monkeypatch.setattr(own, lambda _, name, edited=edited: str(name == edited))
        keys.append(source.describe(f"{path}:Mine").digest)
    assert keys[0] == keys[1] != keys[2]


def test_tensors_are_known_by_their_values_whatever_their_layout(monkeypatch):
    monkeypatch.setattr(tensors, "_BLOCK", 8)
    grid = torch.arange(60.0).view(6, 10)
    assert tensors.digest_of({"a": grid}) == tensors.digest_of({"a": grid.T.contiguous().T})
    one_off = grid.clone()
    one_off[5, 9] = torch.nextafter(grid[5, 9], grid[0, 0])
    others = [grid, one_off, grid.view(10, 6), grid.int(), grid.bfloat16(), grid > 3, grid[:, :1]]
    others += [grid[:0], grid[0, 1], grid.to_sparse(), (grid * 1j).conj(), grid / 0]
    assert len({tensors.digest_of({"a": other}) for other in others}) == len(others)
    sums = [tensors.sums_of({"a": other}) for other in others]
    assert not any(tensors.differing(each, each) for each in sums)
    assert tensors.differing(sums[0], sums[1]) == []
    assert tensors.differing(sums[0], tensors.sums_of({"a": grid.flip(0)})) == ["a"]


def test_a_fix_makes_stale_only_the_cells_whose_numbers_it_changed(tmp_path, monkeypatch):
    suite = {"tasks": ["sphere-4", "matrix-quadratic-4"], "optimizers": ["muon", "sgd"]}
    options = {"seeds": 1, "steps": 3, "tuning": {"budget": 2, "seeds": 1}, "jobs": 0}
    with monkeypatch.context() as before_the_fix:
        before_the_fix.setattr(Run, "revision", 0)
        ob.run(suite, tmp_path, **options)
    runs, compute = [], engine.compute
    monkeypatch.setattr(engine, "compute", lambda u, *rest: runs.extend(u) or compute(u, *rest))
    for _ in range(2):
        ob.run(suite, tmp_path, **options)
    assert [(run.entry.name, run.task.name) for run in runs] == [("muon", "matrix-quadratic-4")] * 3
