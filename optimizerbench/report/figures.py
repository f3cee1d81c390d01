"""The main figures, through matplotlib. pyplot is not used, so the caller's backend stays."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from optimizerbench.errors import InputError
from optimizerbench.report import captions, plotdata
from optimizerbench.results import Results
from optimizerbench.results.store.files import atomic

_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
_ROWS_IN_A_COLUMN = 50
_LEAST_LOG_SPAN = 3  # over a smaller ratio, a logarithmic axis has hardly a tick
Colours = dict[str, str]


@contextmanager
def style() -> Iterator[None]:
    """Names are not read as mathematics, and the same data gives the same file."""
    settings: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "svg.hashsalt": "optimizerbench",
        "pdf.fonttype": 42,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#e3e6ec",
        "axes.axisbelow": True,
    }
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def write_figures(results: Results, out: str | Path, optimizers: Sequence[str] = ()) -> list[Path]:
    """Write each figure as PNG, SVG and PDF. `optimizers` are those whose lines are drawn.

    Beside the figures of functions, those of training tasks have names that start with `train-`.
    """
    parts = {key: part for key, part in results.by_kind().items() if part.standings().names}
    if not parts:
        raise InputError("no optimizer has finished every task, so there are no figures")
    paths: list[Path] = []
    with style():
        for key, part in parts.items():
            colours, prefix = _colours(part, optimizers), "" if key == "overall" else f"{key}-"
            for name, draw in _FIGURES.items():
                paths += _saved(draw(part, colours), Path(out).expanduser() / f"{prefix}{name}")
    return paths


def _saved(figure: Figure, stem: Path) -> Iterator[Path]:
    for kind, metadata in _UNDATED.items():
        with atomic(path := stem.with_suffix(f".{kind}")) as file:
            figure.savefig(file, format=kind, dpi=130, metadata=metadata)
        figure.set_layout_engine("none")  # laying out is most of the time of a save
        yield path


def _colours(results: Results, optimizers: Sequence[str]) -> Colours:
    results.check_optimizers(optimizers)
    if len(optimizers) > len(plotdata.COLOURS):
        raise InputError(f"a figure can tell at most {len(plotdata.COLOURS)} optimizers apart")
    drawn = optimizers or plotdata.featured(results.standings().names, results.is_training())
    return dict(zip(drawn, plotdata.COLOURS, strict=False))


def _leaderboard(results: Results, colours: Colours) -> Figure:
    standings = results.standings()
    count = math.ceil(len(standings.names) / _ROWS_IN_A_COLUMN)
    rows = math.ceil(len(standings.names) / count)
    figure = Figure((2 + 3.4 * count, 1.3 + 0.18 * rows), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, count, squeeze=False, sharex=True)[0]):
        names = standings.names[column * rows : (column + 1) * rows]
        for row, name in enumerate(names):
            colour = colours.get(name, "#7d8696")
            if interval := standings.interval(name):
                bar = {"alpha": 0.45, "linewidth": 4, "solid_capstyle": "butt"}
                axes.plot(interval, [row, row], color=colour, **bar)
            axes.plot(standings.average_rank[name], row, "o", color=colour, markersize=4)
        axes.set_yticks(range(len(names)), [f"{standings.place[n]}. {n}" for n in names])
        axes.set(ylim=(rows - 0.4, -0.6), xlabel="average rank, higher is better")
        axes.grid()
    note = captions.uncertainty(results, standings).replace("± is", "A bar is")
    rule = " by final validation loss" if results.is_training() else ""
    figure.suptitle(f"Overall rank{rule}\n{note}".replace(". ", ".\n"), fontsize=10)
    return figure


def _wins(results: Results, _: Colours) -> Figure:
    standings = results.standings()
    n = len(standings.names)
    side = 4 + 0.11 * n
    figure = Figure((side + 0.8, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(100 * standings.wins, cmap="RdBu", vmin=0, vmax=100, interpolation="none")
    size = 9 if n <= 30 else 7
    axes.set_xticks(range(n), standings.names, rotation=90, fontsize=size)
    axes.set_yticks(range(n), standings.names, fontsize=size)
    axes.set_title("Who beats whom, over all tasks and seeds")
    figure.colorbar(image, shrink=0.5, label="% of runs that the row wins (a tie is half)")
    return figure


def _curves(results: Results, colours: Colours) -> Figure:
    loss = captions.loss(results.is_training())
    title = f"{loss.capitalize()}: the median over seeds, in a band that holds the middle half"
    figure, panels = _panels(results.ranked_tasks(), colours, title)
    for task, axes in panels.items():
        steps, curves = results.curves(task)
        drawn = {n: c for n, c in zip(results.ranked(task), curves, strict=True) if n in colours}
        fit = _loss_axis(axes, list(drawn.values()), plotdata.ceiling(results, task))
        for name, quantiles in drawn.items():
            low, median, high = fit(quantiles)
            axes.fill_between(steps, low, high, color=colours[name], alpha=0.12, linewidth=0)
            axes.plot(steps, median, color=colours[name])
        axes.set(xlabel="evaluations", ylabel=loss)
    return figure


def _sensitivity(results: Results, colours: Colours) -> Figure:
    title = f"Sensitivity to the learning rate: {captions.tuning_score(results.is_training())}"
    figure, panels = _panels(results.ranked_tasks(), colours, title)
    for task, axes in panels.items():
        names = [name for name in colours if name in results.ranked(task)]
        drawn = {name: plotdata.sensitivity(results, task, name) for name in names}
        ceiling = plotdata.ceiling(results, task)
        fit = _loss_axis(axes, [np.array(losses) for *_, losses in drawn.values()], ceiling)
        for name, (_, values, losses) in drawn.items():
            axes.plot(values, fit(np.array(losses)), ".-", color=colours[name])
        keywords = dict.fromkeys(keyword for keyword, values, _ in drawn.values() if values)
        axes.set_xlabel(" or ".join(keywords) or "nothing was tuned")
        if keywords:
            _logarithmic(axes, "x")
    return figure


def _early(results: Results, colours: Colours) -> Figure:
    figure, panels = _panels(["overall"], colours, "Rank if the runs had ended early")
    axes, early = panels["overall"], results.over_time()
    steps, each = list(early), list(early.values())
    names = [name for name in colours if name in each[0].names]
    for index, name in enumerate(names):
        ranks = [standings.average_rank[name] for standings in each]
        shift = 1.035 ** (index - (len(names) - 1) / 2)  # so that the bars do not hide each other
        beside = shift * np.array(steps)
        low, high = np.transpose([s.interval(name) or [s.average_rank[name]] * 2 for s in each])
        axes.vlines(beside, low, high, color=colours[name], alpha=0.45)
        axes.plot(beside, ranks, "o-", color=colours[name], markersize=4)
    axes.set(xscale="log", xlabel="evaluations", ylabel="average rank and its 95% interval")
    axes.set_xticks(steps, list(map(str, steps)))
    axes.minorticks_off()
    return figure


def _panels(titles: Sequence[str], colours: Colours, title: str) -> tuple[Figure, dict[str, Axes]]:
    columns = min(4, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((max(6.5, 3.2 * columns), 1.2 + 2.7 * rows), layout="constrained")
    panels = {t: figure.add_subplot(rows, columns, i, title=t) for i, t in enumerate(titles, 1)}
    for axes in panels.values():
        axes.grid()
    lines = [Line2D([], [], color=colour) for colour in colours.values()]
    across = 6 if columns > 2 else 3
    figure.legend(lines, list(colours), loc="outside lower center", ncols=across, frameon=False)
    figure.suptitle(title, wrap=True)
    return figure, panels


def _loss_axis(
    axes: Axes, losses: Sequence[np.ndarray], ceiling: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Set the y axis, and return a function that clips losses, such as 0 and inf, to fit it."""
    values = np.concatenate([[], *(part.ravel() for part in losses)])
    values = values[np.isfinite(values)].clip(max=ceiling or None)
    log = bool(values.any() and 0 <= values.min() < values.max() / _LEAST_LOG_SPAN)
    scaled = np.log10(values[values > 0]) if log else values
    low, high = (scaled.min(), scaled.max()) if scaled.size else (0.0, 1.0)
    pad = 0.03 * (high - low) or 0.5
    limits = np.array([low - pad, high + pad, low - pad / 2, high + pad / 2])
    foot, top, least, most = 10 ** limits.clip(-300, 300) if log else limits
    if log:
        _logarithmic(axes, "y")
    axes.set(ylim=(foot, top), ylabel="loss")
    return lambda part: part.astype(np.float64).clip(least, most)


def _logarithmic(axes: Axes, which: str) -> None:
    """The usual labels of a logarithmic axis are mathematics, which `style` has turned off."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(lambda value, _: re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.3g}"))
    axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))


_FIGURES: dict[str, Callable[[Results, Colours], Figure]] = {
    "leaderboard": _leaderboard,
    "curves": _curves,
    "rank-over-time": _early,
    "sensitivity": _sensitivity,
    "wins": _wins,
}
