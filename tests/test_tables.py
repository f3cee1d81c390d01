import csv
import io
import json
import math
import re
from types import SimpleNamespace

import made_up
import numpy as np
import pytest
from made_up import HOSTILE
from markdown_it import MarkdownIt

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.report import FORMATS, TABLES, Amount, Table
from optimizerbench.report.tables import level_places

INF = math.inf
FIELD = {
    "steady": [[100, 50, 20, 10]] * 4,
    "late": [[100, 90, 80, 0.5]] * 2 + [[100, 90, 80, 5]] * 2,
    "sgd": [[100, 0.1, INF, INF]] * 4,
    "adam": [[100, 100, 100, 100]] * 4,
    HOSTILE: [[100, 100, 100, 100]] * 4,
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tasks = {"a-2": FIELD, "b-2": FIELD | {"late": None}}
    best = {"steady": [1.0, 0.01], "late": [0.01, 0.01]}
    return made_up.write(tmp_path_factory.mktemp("results"), tasks, 2, best, {"sgd": "Oops"})


def rows(results, name, **query):
    table = ob.table_of(results, name, **query).as_json()
    return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ({}, [4, 3, 0, 1.5]),
        ({"after": 2}, [3, 2, 4, 0.5]),
        ({"by": "final"}, [3, 4, 0, 1.5]),
        ({"by": "final", "after": 3}, [4, 3, 0, 1.5]),
        ({"by": "best"}, [2, 3, 4, 0.5]),
        ({"by": "mean-history"}, [4, 3, 0, 1.5]),
    ],
)
def test_views_by_hand(results, view, expected):
    ranks = results.standings("a-2", **view).average_rank
    assert [ranks[name] for name in ("steady", "late", "sgd", "adam")] == expected


def test_some_optimizers_are_ranked_as_the_whole_field(results):
    assert results.standings(among=["sgd", "steady", "adam", "sgd"]).average_rank == {
        "steady": 2,
        "adam": 1,
        "sgd": 0,
    }
    with pytest.raises(ob.InputError, match=r"on b-2.*late"):
        results.standings(among=["late", "adam"])


def test_overall_ranks_again_without_the_skipped(results):
    table = {row["optimizer"]: row for row in rows(results, "ranks")}
    assert [table["steady"][key] for key in ("#", "overall", "a-2", "b-2")] == [1, 3, 4, 3]
    assert [table["late"][key] for key in ("#", "overall", "a-2", "b-2")] == [None, None, 3, None]
    assert results.select(["a-2"]).standings().average_rank["late"] == 3


def test_flags(results):
    assert results.flags("a-2") == {
        HOSTILE: {"twin": "has the same losses as adam"},
        "adam": {"twin": f"has the same losses as {HOSTILE}"},
        "sgd": {"failed": "failed on 4 of 4 seeds: Oops"},
        "steady": {"edge": "the best lr is the highest of its range, 1 in 1 of 2 searches"},
    }


@pytest.mark.parametrize(
    ("query", "late", "steady"),
    [
        ({}, (0.5, 4), (0, None)),
        ({"target": "50%"}, (1, 4), (1, 2)),
        ({"target": 20}, (1, 4), (1, 3)),
        ({"target": 20, "after": 3}, (0, None), (1, 3)),
    ],
)
def test_success_beside_the_baselines_and_the_leader(results, query, late, steady):
    table = rows(results, "success", optimizers=["late"], **query)
    found = {row["optimizer"]: (row["a-2"], row["a-2 evaluations"]) for row in table}
    assert found == {"steady": steady, "adam": (0, None), "sgd": (1, 2), "late": late}


def test_equally_frequent_winners_go_by_their_loss(results):
    first = rows(results, "settings")[0]
    assert (first["best setting"], first["searches won"], first["settings"]) == ("lr=0.01", 1, 4)


def test_a_message_that_is_not_unicode_is_stored_escaped(tmp_path):
    results = made_up.write(tmp_path, {"t-1": {"a": [[1, np.inf]]}}, errors={"a": "é\0\udcff"})
    assert results.messages("t-1", "a") == ["é\0\\udcff"]


def test_agreement_by_hand(tmp_path):
    orders = {"a-1": [1, 2, 3, 4], "b-1": [2, 1, 3, 4], "c-1": [1, 1, 1, 1]}
    tasks = {t: {n: [[v]] for n, v in zip("wxyz", o, strict=True)} for t, o in orders.items()}
    first = rows(made_up.write(tmp_path, tasks), "agreement")[0]
    assert first == {"task": "a-1", "a-1": 1, "b-1": 0.8, "c-1": None}


def test_frames(results):
    losses = results.frame("histories").query("task == 'a-2' and optimizer == 'late' and seed == 2")
    assert losses[["evaluation", "loss"]].to_numpy().T.tolist() == [[1, 2, 3, 4], [100, 90, 80, 5]]
    runs, ranks = results.frame("runs"), results.frame("ranks").set_index(["task", "optimizer"])
    means = runs.groupby(["task", "optimizer"]).seed_rank.mean()
    assert means.to_dict() == ranks.average_rank.drop("overall", level=0).to_dict()
    assert runs.query("task == 'a-2' and optimizer == 'steady'").lr.tolist() == [1, 0.01] * 2
    assert results.frame("trials").query("winner and optimizer == 'late'").lr.tolist() == [0.01] * 2
    assert np.mean(results.frame("wins").share) == 0.5


def test_the_first_three_are_marked():
    table = Table("", ["x"], [[Amount(place, ".0f", place=place)] for place in (1, 2, 3, 4)])
    assert table.render("markdown").split("\n")[2:] == [
        f"| {cell} |" for cell in ("**1**", "*2*", "<ins>3</ins>", "4")
    ]
    assert table.render("latex").split("\n")[5:9] == [
        rf"{cell} \\" for cell in (r"\textbf{1}", r"\textit{2}", r"\underline{3}", "4")
    ]
    assert re.findall(r"\x1b\[([1-9])m(.)", table.render(styled=True)) == [
        *[("1", "1"), ("3", "2"), ("4", "3")]
    ]
    assert "\x1b" not in table.render()


@pytest.mark.parametrize("name", [HOSTILE, "a|b*c*`d`[e](f)\\", "~~$x$~~ &amp;"])
def test_a_name_stays_text_in_markdown(name):
    text = Table(name, [name], [[name]], [name]).render("markdown")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    inline = [[(c.type, c.content) for c in t.children] for t in tokens if t.type == "inline"]
    assert inline == [[("text", name)]] * 4


def test_a_name_stays_text_in_latex():
    lines = Table("a\nb", ["n"], [[HOSTILE], ["[\\x{}--^"]]).render("latex").split("\n")
    assert lines[0] == r"% a\nb"
    assert lines[5] == r"\textless{}b\textgreater{}\&\_\%=1+1 \\"
    assert lines[6] == r"{[}\textbackslash{}x\{\}-{}-\textasciicircum{} \\"


def test_a_name_stays_text_in_csv():
    names = [HOSTILE, "=1+1", "@a", "-b", " +c", 'd,"e"', "\t=f"]
    table = Table("", ["=n", "x"], [[name, Amount(-1.5, margin=0.25)] for name in names])
    header, *body = csv.reader(io.StringIO(table.render("csv")))
    assert header == ["'=n", "x", "x margin"]
    expected = [HOSTILE, "'=1+1", "'@a", "'-b", "' +c", 'd,"e"', r"\t=f"]
    assert body == [[name, "-1.5", "0.25"] for name in expected]


@pytest.mark.parametrize("name", TABLES)
def test_the_command_prints_every_table_in_every_format(results, name, capsys):
    for form in FORMATS:
        assert main(["rank", str(results.folder), "--table", name, "--format", form]) == 0
        text = capsys.readouterr().out
        if (name, form) == ("ranks", "json"):
            assert json.loads(text) == results.ranking()
        else:
            assert text == ob.table_of(results, name).render(form) + "\n"
        assert form not in ("markdown", "latex") or HOSTILE not in text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--after", "5"], "from 1 to 4"),
        (["--after", "0"], "from 1 to 4"),
        (["--by", "finl"], "'final'"),
        (["--table", "sucess"], "'success'"),
        (["--table", "success", "--target", "nan"], "target must be"),
        (["--target", "1"], "--table success"),
        (["--optimizers", "adm"], "'adam'"),
        (["--tasks", "a-3"], "'a-2'"),
    ],
)
def test_bad_input_exits_2(results, flags, cause, capsys):
    assert main(["rank", str(results.folder), *flags]) == 2
    assert cause in capsys.readouterr().err


def test_a_folder_in_which_nothing_finished_has_empty_tables(tmp_path):
    made_up.write(tmp_path, {"a-1": {"x": [[1]]}})
    next(tmp_path.glob("cells/*.json")).unlink()
    results = ob.load(tmp_path)
    assert [ob.table_of(results, name).rows for name in TABLES] == [[]] * len(TABLES)
    assert "not finished" in str(ob.table_of(results))
    with pytest.raises(ob.InputError, match="nothing has finished"):
        ob.write_report(results, tmp_path / "report.html")


def test_many_spans_of_level_places_are_counted():
    def level(places):
        standings = SimpleNamespace(place={n: n for n in range(1, 13)}, level_with=lambda _: places)
        return level_places(standings, 3)

    assert level([2, 3, 5, 7, 9]) == "2 to 3, 5, 7, 9"
    assert level([2, 3, 5, 7, 9, 11]) == "6 within 2 to 11"
