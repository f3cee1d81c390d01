import shutil

import made_up
import numpy as np
import pytest
from made_up import HOSTILE
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.report import plotdata

SCRIPT = "</script><img src=x onerror=alert(1)>$x"
NAMES = [HOSTILE, SCRIPT, "sgd", "adam", *(f"opt{index:03}" for index in range(136))]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tasks = {task: made_up.field(NAMES, 6, 40, seed) for seed, task in enumerate(["a-1k", "b-1k"])}
    tasks["b-1k"] |= {"opt000": None, "opt001": np.zeros((6, 40)), "opt002": -np.ones((6, 40))}
    return made_up.write(tmp_path_factory.mktemp("results"), tasks, 3, description=SCRIPT)


@pytest.fixture(scope="module")
def url(results, tmp_path_factory):
    return ob.write_report(results, tmp_path_factory.mktemp("page") / "r.html", ["sgd"]).as_uri()


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, url):
    """The open report. Each test ends with no message on the console and no other request."""
    page, seen = browser.new_page(offline=True), []
    page.on("request", lambda request: seen.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: seen.append(str(message)))
    page.goto(url)
    yield page
    page.close()
    assert seen == [url]


def listed(page, table="board"):
    return page.locator(f"#{table} tbody .name").all_text_contents()


def drawn(page, section="curves"):
    return page.locator(f"#{section} figure:last-child g > title").all_text_contents()


def test_sorting(page, results):
    assert listed(page) == [*results.standings().names, "opt000"]
    heading = page.locator("#board th", has_text="b-1k").locator("button")
    ranks = results.standings("b-1k").average_rank
    for descending in (True, False):
        heading.click()
        *ranked, absent = listed(page)
        assert [ranks[name] for name in ranked] == sorted(ranks.values(), reverse=descending)
        assert absent == "opt000"


def test_filtering_and_other_views(page, results):
    page.fill("#filter", "ADAM, opt13")
    expected = {"adam", *(f"opt13{digit}" for digit in range(6))}
    assert set(listed(page)) == set(listed(page, "best")) == expected
    page.fill("#filter", "")
    page.select_option("#scope", "a-1k")
    page.select_option("#view", "first 10 steps")
    standings = results.standings("a-1k", after=10)
    assert listed(page) == standings.names
    first = standings.names[0]
    shown = f"{standings.average_rank[first]:.2f} ±{standings.margin[first]:.1f}"
    assert page.locator("#board tbody td").nth(2).text_content() == shown


def test_picking_curves(page):
    assert drawn(page) == ["sgd"]
    page.locator("#board").get_by_label(HOSTILE).check()
    for name in ("opt001", "opt002", "opt004", SCRIPT):  # zero, negative, diverging
        page.select_option("#add", name)
    page.locator("#curves .legend button", has_text="sgd").click()
    page.check("#log-steps")
    expected = [HOSTILE, "opt001", "opt002", "opt004", SCRIPT]
    assert drawn(page) == drawn(page, "early") == drawn(page, "sensitivity") == expected
    assert page.locator("#curves .band").count() == 10
    assert not page.locator("#board").get_by_label("sgd").is_checked()
    assert page.locator("b, img").count() == 0
    assert page.locator("header p").text_content() == SCRIPT


def test_the_win_matrix(page, results):
    page.select_option("#extent", "all")
    row = page.evaluate("[...byId('matrix').rows[71].cells].map((cell) => cell.textContent)")
    expected = [f"{100 * share:.0f}" for share in results.standings().wins[70]]
    assert row[1:] == [*expected[:70], "", *expected[71:]]


def test_training_tasks_have_a_ranking_of_their_own(browser, tmp_path):
    field = made_up.field(["a", "b"], 2, 10)
    validation = {"net": {"a": np.full((2, 10), 5), "b": np.full((2, 10), 4)}}
    field["a"] = field["b"] / 2
    mixed = made_up.write(tmp_path / "mixed", {"f-4": field, "net": field}, validation=validation)
    with browser.new_page() as page:
        page.goto(ob.write_report(mixed, tmp_path / "r.html").as_uri())
        assert listed(page) == ["a", "b"]
        page.select_option("#kind", "training tasks")
        assert listed(page) == ["b", "a"]
        assert page.locator("#scope option").all_text_contents() == ["overall", "net"]
        assert "final validation loss is lower" in page.inner_text("#leaderboard")
        assert "4.000" in page.inner_text("#best")
        assert sorted(drawn(page)) == ["a", "b"]


def test_nothing_overflows_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_report_of_the_paper_suites_shape_is_under_10_mb(tmp_path):
    """Seeds add nothing to its size."""
    tasks = {f"t{index}-10k": made_up.field(NAMES[:62], 2, 1000, index) for index in range(8)}
    path = ob.write_report(made_up.write(tmp_path / "run", tasks), tmp_path / "report.html")
    assert path.stat().st_size < 10e6


def test_sensitivity_is_the_geometric_mean_at_each_lr(results):
    keyword, values, losses = plotdata.sensitivity(results, "a-1k", "sgd")
    assert (keyword, values) == ("lr", made_up.RATES)
    assert np.log(losses) == pytest.approx([2.1, 1.1, 0.1, 1.1])


def test_figures(tmp_path, capsys):
    field = made_up.field([HOSTILE, r"_$\bad$", "sgd"], 4, 20)
    field |= {"zero": np.zeros((4, 20)), "lost": np.full((4, 20), np.inf)}
    made_up.write(tmp_path / "run", {"a-1": field, "b-1": field | {"sgd": -np.ones((4, 20))}})
    flags = [f"--out={tmp_path}/r.html", f"--figures={tmp_path}", f"--optimizers={','.join(field)}"]
    assert main(["report", str(tmp_path / "run"), *flags]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + 5 * 3
    for name in ("leaderboard", "curves", "rank-over-time", "sensitivity", "wins"):
        assert r"_$\bad$" in (tmp_path / f"{name}.svg").read_text()
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        with Image.open(tmp_path / f"{name}.png") as image:
            assert np.asarray(image).std() > 0


def test_figures_draw_the_data(tmp_path, monkeypatch):
    """`fast` is lower than `slow` throughout, and each seed scales both."""
    steps, scales = np.arange(1, 21), np.array([[1], [2], [3]])
    field = {"slow": scales * 8 / steps, "fast": scales / steps**2}
    results, figures = made_up.write(tmp_path / "run", {"a-1": field}), []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    paths = ob.write_figures(results, tmp_path, ["slow", "fast"])
    axes = {path.stem: figure.axes[0] for path, figure in zip(paths, figures, strict=True)}

    def lines(name, marker):
        return [line.get_xydata() for line in axes[name].lines if line.get_marker() == marker]

    assert [t.get_text() for t in axes["leaderboard"].get_yticklabels()] == ["1. fast", "2. slow"]
    np.testing.assert_array_equal(lines("leaderboard", "o"), [[[1, 0]], [[0, 1]]])
    np.testing.assert_array_equal(axes["wins"].images[0].get_array(), [[50, 100], [0, 50]])
    assert [xy[:, 1].tolist() for xy in lines("rank-over-time", "o")] == [[0, 0], [1, 1]]
    medians = [np.column_stack([steps, losses[1]]) for losses in field.values()]
    np.testing.assert_allclose(lines("curves", "None"), medians, rtol=1e-3)
    assert len(axes["curves"].collections) == 2
    tuning = np.column_stack([made_up.RATES, np.exp([2.1, 1.1, 0.1, 1.1])])
    np.testing.assert_allclose(lines("sensitivity", "."), [tuning, tuning])


def test_only_an_html_file_is_replaced(results, capsys):
    assert main(["report", str(results.folder), f"--out={results.folder}/manifest.json"]) == 2
    assert "ends in .html" in capsys.readouterr().err
