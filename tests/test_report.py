"""The report, in a browser."""

import csv
import io
import re
import shutil
from xml.etree import ElementTree

import made_up
import numpy as np
import pytest
from made_up import HOSTILE
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import optimizerbench as ob
from optimizerbench.cli import main
from optimizerbench.report import effects
from optimizerbench.results import publish

SCRIPT = "</script><img src=x onerror=alert(1)>$x$"
FORMULA = '=1+"1",%{x}<a href="x">&lt;'
MUONS = ["muon", "muonclip", "adamuon"]
NAMES = [HOSTILE, SCRIPT, FORMULA, "sgd", "adam", "adamw", *MUONS, *(f"opt{i}" for i in range(15))]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """`late` is behind until its last evaluations, and then the best."""
    steps, ones = np.arange(1, 41), np.ones((6, 1))
    odd = {
        "zero": ones * np.where(steps < 20, 1000 / steps, 0),
        "lost": ones * np.where(steps < 10, 1000, np.inf),
        "negative": ones * (1000 - 30 * steps),
        "late": ones * np.where(steps < 38, 1100, 1e-9),
    }
    tasks = {
        task: made_up.field(NAMES, 6, 40, seed) | odd | {"big": None}
        for seed, task in enumerate([HOSTILE, "b-1k"])
    }
    tasks["b-1k"]["opt0"] = None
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


@pytest.fixture(scope="module")
def shared_tab(browser):
    """One tab serves every test, since loading Plotly is most of a test's time."""
    tab, seen = browser.new_page(offline=True), []
    tab.on("request", lambda request: seen.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda message: seen.append(str(message)))
    return tab, seen


@pytest.fixture
def tab(shared_tab):
    """Each test ends with no message on the console, and no request but for its own file."""
    tab, seen = shared_tab
    seen.clear()
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.emulate_media(color_scheme="light")
    yield tab
    assert [each for each in seen if not re.fullmatch(r"file:.*/r\.html|blob:.*", each)] == []


@pytest.fixture
def page(tab, url):
    tab.goto(f"{url}#")
    return ready(tab)


def ready(page):
    page.wait_for_selector("main[aria-busy=false]")
    return page


def listed(page, table="board"):
    return page.locator(f"#{table} tbody .name").all_text_contents()


def cells(page, table):
    return page.eval_on_selector(
        f"#{table}", "table => [...table.rows].map(r => [...r.cells].map(c => c.textContent))"
    )


def traces(page, section, panel=-1):
    data = page.eval_on_selector_all(f"#{section} .chart", "charts => charts.map(c => c.data)")
    return data[panel] if data else []


def drawn(page, section="curves"):
    return [t["hovertext"][0].split("<br>")[0] for t in traces(page, section) if t["showlegend"]]


def marked(page, section):
    own = (trace for trace in traces(page, section) if trace.get("meta"))
    return {(t["meta"]["name"], t["meta"]["mark"]): (t["x"], t["y"]) for t in own}


def add(page, text):
    page.fill("#add", text)
    page.press("#add", "Enter")


def saved(page, section, kind):
    with page.expect_download() as download:
        page.locator(f"#{section}").get_by_role("button", name=f"as {kind}").first.click()
    assert download.value.suggested_filename.endswith(f".{kind.lower()}")
    return download.value.path().read_bytes()


def saved_rows(page, section):
    return list(csv.reader(io.StringIO(saved(page, section, "CSV").decode())))


def hovered(page, section, x, y):
    """Move the mouse to a point of a section's first chart, and return the lines of its box."""
    chart = page.locator(f"#{section} .chart").first
    chart.scroll_into_view_if_needed()
    across, down = chart.evaluate(
        """({ _fullLayout: { xaxis, yaxis } }, [x, y]) =>
            [xaxis._offset + xaxis.d2p(x), yaxis._offset + yaxis.d2p(y)]""",
        [x, y],
    )
    corner = chart.bounding_box()
    page.mouse.move(corner["x"] + across, corner["y"] + down)
    box = chart.locator(".hovertext tspan.line")
    box.first.wait_for()
    return box.all_text_contents()


def test_sorting(page, results):
    assert listed(page) == [*results.standings().names, "opt0"]
    heading = page.locator("#board th", has_text="b-1k").locator("button")
    ranks = results.standings("b-1k").average_rank
    for descending in (True, False):
        heading.click()
        *ranked, absent = listed(page)
        assert [ranks[name] for name in ranked] == sorted(ranks.values(), reverse=descending)
        assert absent == "opt0"
    page.locator("#losses th", has_text="b-1k").locator("button").click()
    order = listed(page, "losses")
    assert order[:3] == ["negative", "zero", "late"]
    assert order[-2:] == ["lost", "opt0"]


def test_every_chart_shows_values_on_hover_with_names_as_text(page, results):
    page.click("#clear")
    add(page, FORMULA)
    loss = float(np.sort(results.histories(HOSTILE, FORMULA)[:, 20])[2])
    name, values, _ = hovered(page, "curves", 21, loss)
    assert name == FORMULA
    shown = re.fullmatch(r"loss (.*) after 21 evaluations", values)[1]
    assert float(shown) == pytest.approx(loss, rel=1e-3)
    rank = results.standings().average_rank[FORMULA]
    (text,) = (str(row[3]) for row in ob.table_of(results, optimizers=[FORMULA]).rows)
    assert hovered(page, "early", 40, rank) == [
        FORMULA,
        f"average rank {text} after 40 evaluations",
    ]
    time, _ = effects.overall_cost(results, FORMULA)
    assert hovered(page, "prices", time.value, rank)[:2] == [FORMULA, f"average rank {text}"]
    assert hovered(page, "sensitivity", 0.01, 63.3)[:2] == [FORMULA, "lr=0.01"]


def test_names_stay_text(page):
    for name in (HOSTILE, SCRIPT, FORMULA):
        page.locator("#board").get_by_label(name).check()
    chips = page.locator("#curves .legend button").all_text_contents()
    assert chips == [f"{name}×" for name in ("sgd", HOSTILE, SCRIPT, FORMULA)]
    assert page.locator("#curves figcaption span").first.text_content() == HOSTILE
    assert page.locator("b, img, main a").count() == 0
    assert page.locator("header p").text_content() == SCRIPT


def test_charts_can_be_saved(page):
    for name in (FORMULA, "lost"):
        add(page, name)
    page.select_option("#theme", "dark")
    picture = ElementTree.fromstring(saved(page, "curves", "SVG"))
    texts = {"".join(node.itertext()) for node in picture.iterfind(".//{*}text")}
    assert {HOSTILE, FORMULA, "sgd", "diverged: lost", "evaluations"} <= texts
    assert picture.find(".//{*}a") is None
    with Image.open(io.BytesIO(saved(page, "prices", "PNG"))) as image:
        pixels = np.asarray(image.convert("L"))
    assert pixels[0, 0] == 255
    assert pixels.min() < 100


def test_tables_can_be_saved(page, results):
    def parsed(rows):
        return [[float(c) if re.match(r"-?\d", c) else c for c in row] for row in rows]

    for section, name in {"finals": "losses", "speedups": "speedup", "prices": "cost"}.items():
        printed = csv.reader(io.StringIO(ob.table_of(results, name).render("csv")))
        assert parsed(saved_rows(page, section)) == parsed(printed)
    page.fill("#filter", "=1+")
    header, *rows = saved_rows(page, "leaderboard")
    assert {row[1] for row in rows} == {HOSTILE, f"'{FORMULA}"}
    own = dict(zip(header, next(row for row in rows if row[1] == HOSTILE), strict=True))
    assert float(own["average rank"]) == results.standings().average_rank[HOSTILE]
    assert float(own["b-1k margin"]) == results.standings("b-1k").margin[HOSTILE]
    assert set(saved_rows(page, "wins")[0]) == {"optimizer", "sgd", HOSTILE, f"'{FORMULA}"}
    assert len(saved_rows(page, "settings")) == 1 + 2 * 2
    assert page.locator("table").count() == page.locator(".saves", has_text="CSV").count()


def view_of(page):
    controls = "controls => controls.map(c => c.type === 'checkbox' ? c.checked : c.value)"
    return (
        page.eval_on_selector_all("select, input:not(#add)", controls),
        cells(page, "board"),
        cells(page, "matrix"),
        [traces(page, section) for section in ("curves", "early", "sensitivity")],
    )


def test_back_a_reload_and_a_link_keep_the_view(page):
    seen = []
    for act in (
        lambda: page.select_option("#scope", "b-1k"),
        lambda: page.select_option("#view", "final loss"),
        lambda: page.locator("#filter").press_sequentially("ad"),
        lambda: add(page, SCRIPT),
        lambda: page.uncheck("#bands"),
        lambda: page.locator("#board th", has_text="optimizer").locator("button").click(),
    ):
        seen.append(view_of(page))
        act()
        assert view_of(page) != seen[-1]
    last = view_of(page)
    page.get_by_role("link", name="Wins").click()
    link = page.url
    page.reload()
    assert view_of(ready(page)) == last
    for earlier in [last, *reversed(seen)]:
        page.go_back()
        assert view_of(page) == earlier
    page.goto("about:blank")
    page.goto(link)
    assert view_of(ready(page)) == last
    expect(page.locator("#wins h2")).to_be_in_viewport()


def test_a_link_from_another_report_opens_on_the_defaults(tab, url, results):
    tab.goto("about:blank")
    tab.goto(f"{url}#kind=x&scope=x&view=x&extent=x&at=x&sort-board=x&draw=x&draw=adam&draw=adam")
    assert listed(ready(tab))[:-1] == results.standings().names
    assert drawn(tab) == ["adam"]
    assert tab.input_value("#view") == "whole history"


def test_compare_by_changes_everything_that_ranks(page, results):
    page.click("#clear")
    add(page, "late")
    page.select_option("#extent", "all")
    ends = set()
    for label, by in {"final loss": "final", "whole history": "history"}.items():
        page.select_option("#view", label)
        standings = results.standings(by=by)
        assert listed(page)[:-1] == standings.names
        row = standings.names.index("late")
        expected = [f"{100 * share:.0f}" for share in standings.wins[row]]
        assert cells(page, "matrix")[1 + row][1:] == [*expected[:row], "", *expected[row + 1 :]]
        early = [results.standings(by=by, after=n).average_rank["late"] for n in (10, 30, 40)]
        assert traces(page, "early")[0]["y"] == early
        assert traces(page, "prices")[-1]["y"] == early[-1:]
        rho = ob.table_of(results, "agreement", by=by).rows[0][2]
        assert cells(page, "agreement")[1][2] == str(rho)
        for title in ("#early figcaption", "#matrix-title", "#prices figcaption"):
            assert f"by {label}" in page.locator(title).first.text_content()
        ends.add((early[-1], page.text_content("#rule")))
    assert all(len(set(each)) == 2 for each in zip(*ends, strict=True))
    page.select_option("#view", "first 10 steps")
    assert listed(page)[:-1] == results.standings(after=10).names
    assert "cut at 10" in page.text_content("#rule")


def test_three_optimizers_can_be_isolated(page):
    three = {"adam", "sgd", "muon"}
    page.fill("#filter", "ADAM, sgd, muon")
    for table in ("board", "losses", "speedup", "cost", "best"):
        assert set(listed(page, table)) == three
    page.click("#isolate")
    assert set(drawn(page)) == set(drawn(page, "early")) == three
    page.fill("#filter", "*muon")
    assert set(listed(page)) == set(MUONS)
    page.fill("#filter", "")
    page.check("#only")
    assert set(listed(page)) == set(listed(page, "losses")) == three
    assert set(cells(page, "matrix")[0][1:]) == three


def test_typing_a_name_adds_that_one_alone(page):
    page.locator("#add").press_sequentially("muon")
    assert drawn(page) == ["sgd"]
    page.press("#add", "Enter")
    assert drawn(page) == ["sgd", "muon"]
    add(page, "muo")
    assert "no optimizer named muo" in page.eval_on_selector("#add", "e => e.validationMessage")
    colour = traces(page, "early")[1]["line"]["color"]
    page.locator("#curves").get_by_role("button", name="Remove sgd").click()
    assert drawn(page) == drawn(page, "sensitivity") == ["muon"]
    assert traces(page, "early")[0]["line"]["color"] == colour
    assert not page.locator("#board").get_by_label("sgd").is_checked()


def test_the_dark_theme(page):
    def is_dark():
        """Go by the pixels of a chart and of a table."""
        shots = (page.locator(part).first.screenshot() for part in (".chart", "#losses"))
        return [np.median(Image.open(io.BytesIO(shot)).convert("L")) < 64 for shot in shots]

    assert is_dark() == [False, False]
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".xtitle").first).to_have_css("fill", "rgb(227, 231, 238)")
    assert is_dark() == [True, True]
    page.select_option("#theme", "light")
    assert is_dark() == [False, False]


def test_a_screen_reader_gets_a_name_for_each_chart_and_table(page):
    names = [
        chart.get_attribute("aria-label") for chart in page.locator("main").get_by_role("img").all()
    ]
    assert len(set(names)) == page.locator(".js-plotly-plot").count() == 7
    assert "the median loss against evaluations on b-1k, for sgd" in names
    assert page.locator("table:not([aria-label])").count() == 0


def test_sensitivity_shows_the_tuning_rank_and_marks_the_chosen_value(page, results):
    trials = results.searches("b-1k", "sgd")[0].trials
    line = traces(page, "sensitivity")[0]
    assert line["x"] == made_up.RATES
    assert line["y"] == pytest.approx([100 * trial.rank / 3 for trial in trials], abs=0.05)
    assert marked(page, "sensitivity") == {("sgd", "chosen"): ([0.1], [max(line["y"])])}
    page.select_option("#measure", "loss")
    losses = np.exp([trial.mean_log_loss for trial in trials])
    assert traces(page, "sensitivity")[0]["y"] == pytest.approx(losses, rel=1e-3)


def test_numbers_are_those_of_the_command_line(page, results):
    def printed(name):
        table = ob.table_of(results, name)
        return [table.header, *(["–" if c is None else str(c) for c in row] for row in table.rows)]

    for name in ("losses", "speedup", "cost"):
        assert cells(page, name) == printed(name)
    board, ranks = cells(page, "board")[1:], printed("ranks")[1:]
    assert [[r[1], r[2], r[4], *r[7:]] for r in board] == [[r[1], *r[3:7]] for r in ranks]
    assert not re.search(r"±0\.0+\b", page.inner_text("main"))


def test_diverged_runs_and_zeros_have_marks(page):
    add(page, "zero, lost")
    foot, top = (
        10**power
        for power in page.locator("#curves .chart").last.evaluate("c => c.layout.yaxis.range")
    )
    assert marked(page, "curves") == {
        ("zero", "zero"): ([20], [pytest.approx(foot)]),
        ("lost", "diverged"): ([10], [pytest.approx(top)]),
    }
    lost = next(t for t in traces(page, "curves") if t["name"] == "lost" and t["showlegend"])
    assert {y for x, y in zip(lost["x"], lost["y"], strict=True) if x > 10} == {None}
    assert "diverged: lost" in page.inner_text("#curves")
    for section in ("early", "prices"):
        assert marked(page, section).keys() >= {("zero", "zero"), ("lost", "diverged")}
    assert {"zero ▽", "lost ✖"} <= {name.split(". ")[1] for name in listed(page, "matrix")}
    add(page, "negative")
    assert min(y for t in traces(page, "curves") for y in t["y"] if y) == pytest.approx(-200, 1e-3)


def test_notes_are_said_once(page):
    notes = page.locator(".note p").all_text_contents()
    assert len(notes) == len(set(notes))
    assert len([note for note in notes if "big" in note]) == 1


def test_nothing_overflows_a_phone(tab, url):
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(url)
    add(ready(tab), SCRIPT)
    tab.fill("#filter", "s")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_training_tasks_have_a_ranking_of_their_own(tab, tmp_path):
    field = made_up.field(["a", "b"], 2, 10)
    validation = {"net": {"a": np.full((2, 10), 5), "b": np.full((2, 10), 4)}}
    field["a"] = field["b"] / 2
    mixed = made_up.write(tmp_path / "mixed", {"f-4": field, "net": field}, validation=validation)
    shutil.rmtree(mixed.folder / "costs")
    tab.goto(ob.write_report(mixed, tmp_path / "r.html").as_uri())
    assert listed(ready(tab)) == ["a", "b"]
    tab.select_option("#kind", "training tasks")
    assert listed(tab) == ["b", "a"]
    assert tab.locator("#scope option").all_text_contents() == ["overall", "net"]
    assert "final validation loss is lower" in tab.inner_text("#leaderboard")
    assert "4.000" in tab.inner_text("#losses")
    assert "neither has run" in tab.inner_text("#speedups")
    assert "No cost has been measured" in tab.inner_text("#prices")
    assert sorted(drawn(tab)) == ["a", "b"]
    tab.select_option("#view", "validation after 4")
    tab.go_back()
    tab.go_back()
    assert (tab.input_value("#view"), listed(tab)) == ("whole history", ["a", "b"])


def test_the_users_optimizers_are_drawn_and_pointed_out(tab, tmp_path):
    own = [HOSTILE, SCRIPT, FORMULA]
    field = {name: np.full((2, 10), 1 + place) for place, name in enumerate([*"abcd", *own])}
    results = made_up.owning(made_up.write(tmp_path / "run", {"f-4": field}), own)
    tab.goto(ob.write_report(results, tmp_path / "r.html", ["d"]).as_uri())
    assert len(drawn(ready(tab))) == 4
    assert tab.locator("#board .own .name").all_text_contents() == own
    assert tab.locator("#own li").first.text_content().startswith(f"{HOSTILE}: place 5 of 7")
    assert tab.locator("#prices .chart").first.locator(".textpoint").all_text_contents() == own


def test_a_published_suite_says_where_it_has_fewer_seeds(tab, results, tmp_path):
    published = publish(results, tmp_path / "published", made_up.PROVENANCE, seeds=3)
    tab.goto(ob.write_report(published, tmp_path / "r.html", ["sgd"]).as_uri())
    assert ready(tab).inner_text("#early-notes") == ""
    tab.select_option("#view", "final loss")
    assert "first 3 of 6 seeds" in tab.inner_text("#early-notes")
    standings = results.standings(by="final", after=10)
    expected = standings.per_seed[:3, standings.names.index("sgd")].mean()
    assert traces(tab, "early")[0]["y"][0] == pytest.approx(expected)


@pytest.mark.parametrize("suite", ["all", "grid"])
def test_the_reports_of_the_largest_suites_are_under_10_mb(suite, tmp_path, caplog):
    assert ob.write_report(ob.load(suite), tmp_path / "report.html").stat().st_size < 10e6
    assert caplog.messages == []


def test_only_an_html_file_is_replaced(results, capsys):
    assert main(["report", str(results.folder), f"--out={results.folder}/manifest.json"]) == 2
    assert "ends in .html" in capsys.readouterr().err
