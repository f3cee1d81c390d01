"""What the matplotlib figures are made of: panels, axes of losses, lines, marks and legends."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from optimizerbench.report import plotdata
from optimizerbench.report.plotdata import Mark

Looks = dict[str, dict[str, Any]]
"""The colour and the dashes of each optimizer that is drawn."""
Fit = Callable[[np.ndarray], np.ndarray]
GREY = "#7d8696"
_DASHES = ("-", "--", ":", "-.")
_MARKERS: dict[Mark, dict[str, Any]] = {
    "diverged": {"marker": "X", "markersize": 8, "markeredgewidth": 0},
    "some": {"marker": "x", "markersize": 6, "markeredgewidth": 1.3},
    "high": {"marker": "^", "markersize": 8, "markeredgewidth": 0},
    "zero": {"marker": "v", "markersize": 7, "markeredgewidth": 1.3, "fillstyle": "none"},
    "chosen": {"marker": "*", "markersize": 12, "markeredgewidth": 0},
}


def looks_of(names: Sequence[str]) -> Looks:
    """Once the colours are used up, they come again with dashes."""
    places = (divmod(index, len(plotdata.COLOURS)) for index in range(len(names)))
    return {
        name: {"color": plotdata.COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}
        for name, (turn, colour) in zip(names, places, strict=True)
    }


def mark(axes: Axes, kind: Mark, x: float, y: float, colour: str, scale: float = 1) -> None:
    marker = _MARKERS[kind] | {"markersize": _MARKERS[kind]["markersize"] * scale}
    axes.plot(x, y, color=colour, linestyle="", clip_on=False, zorder=3, label=kind, **marker)


def name_marks(axes: Axes, marked: Sequence[tuple[str, Mark, str]]) -> None:
    """Marks can hide each other, so list each (optimizer, mark, colour) in the panel."""
    handles = [Line2D([], [], color=c, linestyle="", **_MARKERS[kind]) for _, kind, c in marked]
    if handles:
        tight: dict[str, Any] = {"handletextpad": 0.1, "labelspacing": 0.3, "edgecolor": "none"}
        axes.legend(handles, [name for name, *_ in marked], fontsize=8, **tight)


def marks_in(figure: Figure) -> set[str]:
    return {str(line.get_label()) for axes in figure.axes for line in axes.lines}


def legend(figure: Figure, looks: Looks, marks: Collection[str] = (), where: str = "") -> None:
    """Name the lines, the marks that were drawn, and any other `marks`, which hold `where`."""
    used = [kind for kind in plotdata.MARKS if kind in {*marks, *marks_in(figure)}]
    handles = [Line2D([], [], **look) for look in looks.values()]
    handles += [Line2D([], [], color="black", linestyle="", **_MARKERS[kind]) for kind in used]
    labels = [*looks, *(plotdata.MARKS[kind].meaning + where for kind in used)]
    if labels:
        rows = math.ceil(len(labels) / (figure.get_figwidth() // (2.8 if where else 2)))
        across = math.ceil(len(labels) / rows)
        figure.set_figheight(figure.get_figheight() + 0.2 * rows)
        figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)


def signed(name: str, marks: Iterable[Mark]) -> str:
    return " ".join([name, *(plotdata.MARKS[kind].sign for kind in marks)])


def panels(titles: Sequence[str], title: str) -> tuple[Figure, dict[str, Axes]]:
    columns = min(4, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((max(6.5, 3.2 * columns), 1 + 2.7 * rows), layout="constrained")
    each = {t: figure.add_subplot(rows, columns, i, title=t) for i, t in enumerate(titles, 1)}
    for axes in each.values():
        axes.grid()
    figure.suptitle(title, wrap=True)
    return figure, each


def loss_axis(axes: Axes, losses: Sequence[np.ndarray], ceiling: float) -> Fit:
    """Set the y axis, and return a function that puts the losses it cannot hold on its edges."""
    values = np.concatenate([[], *(part.ravel() for part in losses)])
    values = values[np.isfinite(values)].clip(max=ceiling)
    log = bool(values.any() and 0 <= values.min() < values.max() / plotdata.LEAST_LOG_SPAN)
    scaled = np.log10(values[values > 0]) if log else values
    low, high = (scaled.min(), scaled.max()) if scaled.size else (0.0, 1.0)
    pad = 0.06 * (high - low) or 0.5
    limits = np.array([low - pad, high + pad])
    foot, top = 10 ** limits.clip(-300, 300) if log else limits
    if log:
        logarithmic(axes, "y")
    axes.set_ylim(foot, top)
    return lambda part: np.where(part > ceiling, top, part.astype(np.float64).clip(foot, top))


def logarithmic(axes: Axes, which: str) -> None:
    """The usual labels of a logarithmic axis are mathematics, which `style` has turned off."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(lambda value, _: _short(value))
    axis.set_minor_formatter(_SomeMinorLabels(minor_thresholds=(1, 0.4)))


class _SomeMinorLabels(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and _short(x)


def _short(value: float) -> str:
    if 1e-3 <= value < 1e3:
        return f"{value:.3g}"
    return (
        np.format_float_scientific(value, 2, trim="-", exp_digits=1)
        .replace("+", "")
        .replace(".e", "e")
    )
