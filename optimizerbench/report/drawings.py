"""Each figure, from the results on one kind of task and the looks of the optimizers to draw."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from optimizerbench.report import canvas, captions, early, plotdata, prices, sensitivity
from optimizerbench.report.canvas import Looks
from optimizerbench.results import Results

_ROWS_IN_A_COLUMN = 50
_FAINT = "#b4bac4"
_RANK = "average rank, higher is better"


def leaderboard(results: Results, looks: Looks) -> Figure:
    standings, outcomes = results.standings(), plotdata.outcomes(results)
    count = math.ceil(len(standings.names) / _ROWS_IN_A_COLUMN)
    rows = math.ceil(len(standings.names) / count)
    figure = Figure((2.6 + 3.4 * count, 1.3 + 0.18 * rows), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, count, squeeze=False, sharex=True)[0]):
        names = standings.names[column * rows : (column + 1) * rows]
        for row, name in enumerate(names):
            colour = _colour(looks, name)
            if interval := standings.interval(name):
                bar = {"alpha": 0.45, "linewidth": 4, "solid_capstyle": "butt"}
                axes.plot(interval, [row, row], color=colour, **bar)
            axes.plot(standings.average_rank[name], row, "o", color=colour, markersize=4)
        labels = [canvas.signed(f"{standings.place[n]}. {n}", outcomes[n]) for n in names]
        axes.set_yticks(range(len(names)), labels)
        axes.set(ylim=(rows - 0.4, -0.6), xlabel=_RANK)
        axes.grid()
    note = captions.uncertainty(results, standings).replace("± is", "A bar is")
    figure.suptitle(f"Overall rank by {_rule(results)}\n{note}".replace(". ", ".\n"), fontsize=10)
    _legend_of_ranks(figure, results, {}, standings.names)
    return figure


def _legend_of_ranks(figure: Figure, results: Results, looks: Looks, names: Iterable[str]) -> None:
    """Where no loss is drawn, the marks tell how the runs of `names` ended."""
    outcomes = plotdata.outcomes(results)
    marks = [kind for name in names for kind in outcomes[name]]
    canvas.legend(figure, looks, marks, plotdata.where(results))


def _colour(looks: Looks, name: str) -> str:
    return looks[name]["color"] if name in looks else canvas.GREY


def _rule(results: Results) -> str:
    return captions.views_of(results.is_training())[results.view()[0]]


def wins(results: Results, _: Looks) -> Figure:
    standings, outcomes = results.standings(), plotdata.outcomes(results)
    n = len(standings.names)
    side = 4 + 0.11 * n
    figure = Figure((side + 0.8, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(100 * standings.wins, cmap="RdBu", vmin=0, vmax=100, interpolation="none")
    size = 9 if n <= 30 else 7
    axes.set_xticks(range(n), standings.names, rotation=90, fontsize=size)
    labels = [canvas.signed(name, outcomes[name]) for name in standings.names]
    axes.set_yticks(range(n), labels, fontsize=size)
    axes.set_title("Who beats whom, over all tasks and seeds")
    figure.colorbar(image, shrink=0.5, label="% of runs that the row wins (a tie is half)")
    _legend_of_ranks(figure, results, {}, standings.names)
    return figure


def curves(results: Results, looks: Looks) -> Figure:
    loss = captions.loss(results.is_training())
    title = f"{loss.capitalize()}: the median over seeds, in a band that holds the middle half"
    figure, panels = canvas.panels(results.ranked_tasks(), title)
    for task, axes in panels.items():
        steps, quartiles = results.curves(task)
        drawn = {n: q for n, q in zip(results.ranked(task), quartiles, strict=True) if n in looks}
        ceiling, outcomes = plotdata.ceiling(results, task), plotdata.outcomes(results, task)
        fit = canvas.loss_axis(axes, list(drawn.values()), ceiling)
        marked = []
        for name, own in drawn.items():
            low, median, high = fit(own)
            axes.fill_between(steps, low, high, color=_colour(looks, name), alpha=0.12, linewidth=0)
            track = plotdata.curve(own[1], ceiling, outcomes[name])
            median[track.hidden] = np.nan
            axes.plot(steps, median, **looks[name])
            for index, kind in track.marks.items():
                canvas.mark(axes, kind, steps[index], median[index], _colour(looks, name))
            kinds = dict.fromkeys(kind for kind in track.marks.values() if kind != "high")
            marked += [(name, kind, _colour(looks, name)) for kind in kinds]
        canvas.name_marks(axes, marked)
        axes.set(xlabel="evaluations", ylabel=loss)
    canvas.legend(figure, looks)
    return figure


def tuning(results: Results, looks: Looks) -> Figure:
    title = f"Sensitivity to the learning rate\n{sensitivity.explanation(results)}"
    figure, panels = canvas.panels(results.ranked_tasks(), title)
    for task, axes in panels.items():
        _tuning_panel(axes, results, task, looks)
    canvas.legend(figure, looks)
    return figure


def _tuning_panel(axes: Axes, results: Results, task: str, looks: Looks) -> None:
    names = [name for name in looks if name in results.ranked(task)]
    each = {name: sensitivity.sensitivity(results, task, name) for name in names}
    each = {name: own for name, own in each.items() if own.points}
    ceiling, by_loss = plotdata.ceiling(results, task), sensitivity.is_tuned_by_loss(results)
    shown = {n: np.array([*own.points, own.chosen or own.points[0]]) for n, own in each.items()}
    if by_loss:
        fit = canvas.loss_axis(axes, [points[:, 2] for points in shown.values()], ceiling)
    for order, (name, points) in enumerate(shown.items()):
        (values, shares, losses), colour = points.T, _colour(looks, name)
        heights = fit(losses) if by_loss else shares
        axes.plot(values[:-1], heights[:-1], marker=".", **looks[name])
        for index, kind in plotdata.points(losses[:-1], ceiling).marks.items():
            canvas.mark(axes, kind, values[index], heights[index], colour, 0.85)
        if each[name].chosen:  # Later stars are smaller, so that none is hidden.
            scale = 1.5 - 0.8 * order / len(shown)
            canvas.mark(axes, "chosen", values[-1], heights[-1], colour, scale)
    keywords = " or ".join(dict.fromkeys(own.keyword for own in each.values()))
    measure = sensitivity.loss_name(results) if by_loss else sensitivity.SHARE
    axes.set(xlabel=keywords or "nothing was tuned", ylabel=measure)
    if each:
        canvas.logarithmic(axes, "x")


def rank_over_time(results: Results, looks: Looks) -> Figure:
    by, outcomes = results.view()[0], plotdata.outcomes(results)
    title = f"Rank by {_rule(results)} if the runs had ended early\n{early.note(results, by)}"
    figure, panels = canvas.panels(["overall"], title.strip())
    axes, ended = panels["overall"], early.standings(results, None, by)
    steps, each = list(ended), list(ended.values())
    looks = {name: look for name, look in looks.items() if name in each[0].names}
    for index, (name, look) in enumerate(looks.items()):
        ranks = [standings.average_rank[name] for standings in each]
        shift = 0.25 * ((index + 0.5) / len(looks) - 0.5)  # so that the bars do not hide each other
        beside = np.arange(len(steps)) + shift
        low, high = np.transpose([s.interval(name) or [s.average_rank[name]] * 2 for s in each])
        axes.vlines(beside, low, high, color=look["color"], alpha=0.45)
        axes.plot(beside, ranks, marker="o", markersize=4, **look)
        for order, kind in enumerate(outcomes[name], 1):
            canvas.mark(
                axes, kind, beside[-1] + 0.025 * len(steps) * order, ranks[-1], look["color"]
            )
    axes.set(xlabel="evaluations", ylabel="average rank and its 95% interval")
    axes.set_xticks(range(len(steps)), list(map(str, steps)))
    _legend_of_ranks(figure, results, looks, looks)
    return figure


def cost(results: Results, looks: Looks) -> Figure | None:
    """There is no such figure where no cost was measured."""
    standings, outcomes = results.standings(), plotdata.outcomes(results)
    ranks, measured = standings.average_rank, prices.prices(results)
    names = [name for name in standings.names if name in measured["time"]]
    if not names:
        return None
    figure = Figure((10, 4.6), layout="constrained")
    for axes, (price, costs) in zip(figure.subplots(1, 2), measured.items(), strict=True):
        front = prices.unbeaten(standings, costs)
        steps = [costs[name].value for name in front], [ranks[name] for name in front]
        axes.step(*steps, ":", where="post", color=canvas.GREY, linewidth=1)
        for name in sorted(names, key=looks.__contains__):
            x, y = costs[name].value, ranks[name]
            colour, scale = (_colour(looks, name), 1.4) if name in looks else (_FAINT, 0.6)
            if outcomes[name]:
                canvas.mark(axes, outcomes[name][0], x, y, colour, scale)
            else:
                axes.plot(x, y, "o", color=colour, markersize=6 * scale, zorder=3)
        axes.set(xlabel=prices.TITLES[price], ylabel=_RANK)
        axes.grid()
        if price == "time":
            canvas.logarithmic(axes, "x")
        else:
            axes.set_xscale("asinh", linear_width=prices.STATE_LINEAR_WIDTH)
            axes.xaxis.set_major_locator(FixedLocator(prices.STATE_TICKS))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
    figure.suptitle("Quality against cost. The dotted steps join those that none beats in both.")
    _legend_of_ranks(figure, results, {n: look for n, look in looks.items() if n in names}, names)
    return figure
