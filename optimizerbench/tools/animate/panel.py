"""One optimizer's panel: the contours once, and what moves over them in each frame."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, FancyArrowPatch
from matplotlib.text import Text

from optimizerbench.report import captions
from optimizerbench.tools.animate.surface import Surface
from optimizerbench.tools.animate.track import Track, Update

Phase = Literal["sample", "mean", "step"]
_PATH, _SAMPLE, _MEAN = "#111111", "#c2185b", "#e65100"
_ARROW = 0.18  # the longest arrow of a batch, as a share of the panel's width
_LEVELS = 14

LEGEND = {
    "θ and its path": Line2D([], [], color=_PATH, marker="o", markersize=5),
    "sample, its −gradient": Line2D([], [], color=_SAMPLE, marker="o", markersize=4),
    "direction of the mean": Line2D([], [], color=_MEAN, linewidth=3),
    "2σ ellipse": Line2D([], [], color=_SAMPLE, linestyle="--"),
    "lowest point": Line2D([], [], color="#1b7f3b", marker="*", markersize=9, linestyle=""),
}


class Panel:
    def __init__(self, axes: Axes, surface: Surface, track: Track) -> None:
        self.axes, self._track = axes, track
        self._width = float(np.ptp(surface.x))
        self._ends = np.cumsum([len(update.points) for update in track.updates])
        _contours(axes, surface)
        shown = tuple((key, value) for key, value in track.setting if key != "update_period")
        axes.set_title(f"{track.name}\n{captions.setting(shown)}", fontsize=10)

    def ends_batch(self, spent: int) -> bool:
        """Tell whether this evaluation completes an update of several."""
        return len(self._track.updates[self._index(spent)].points) > 1 and spent in self._ends

    def artists(self, spent: int, phase: Phase) -> Iterator[Artist]:
        """Yield what is seen after `spent` evaluations."""
        index = self._index(spent)
        update = self._track.updates[index]
        seen = len(update.points) - max(0, int(self._ends[index]) - spent)
        complete, batch = seen == len(update.points), len(update.points) > 1
        path = [each.start for each in self._track.updates[: index + 1]]
        stepped = complete and (phase == "step" or not batch or spent > self._ends[index])
        if stepped and update.end is not None:
            path.append(update.end)
        if batch:
            yield from self._batch(update, seen, complete and phase != "sample", stepped)
        x, y = np.transpose(path).clip(-1e6 * self._width, 1e6 * self._width)
        yield Line2D(x, y, color=_PATH, linewidth=1.3, marker=".", markersize=4)
        yield Line2D(x[-1:], y[-1:], color=_PATH, marker="o", markersize=7, markeredgecolor="white")
        if label := self._label(update, seen, phase, stepped):
            box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 2}
            yield Text(0.03, 0.93, label, transform=self.axes.transAxes, bbox=box)

    def _index(self, spent: int) -> int:
        return min(int(np.searchsorted(self._ends, spent)), len(self._ends) - 1)

    def _label(self, update: Update, seen: int, phase: Phase, stepped: bool) -> str:
        if update.end is None and seen == len(update.points):
            return "diverged"
        if len(update.points) < 2:
            return ""
        if stepped:
            return "step"
        if phase == "mean" and seen == len(update.points) and update.gradients:
            return "mean of the gradients"
        return f"sample {seen} of {len(update.points)}"

    def _batch(self, update: Update, seen: int, mean: bool, faded: bool) -> Iterator[Artist]:
        alpha = 0.35 if faded else 1.0
        x, y = np.transpose(update.points[:seen])
        yield Line2D(x, y, color=_SAMPLE, marker="o", markersize=4, linestyle="", alpha=alpha)
        if update.covariance is not None:
            yield _ellipse(update.start, update.covariance, alpha)
        longest = max((math.hypot(*gradient) for gradient in update.gradients), default=0.0)
        if 0 < longest < math.inf:
            arrows = np.array(update.gradients) / longest * (-_ARROW * self._width)
            for point, arrow in zip(update.points[:seen], arrows, strict=False):
                yield _arrow(point, arrow, _SAMPLE, 1.2, alpha)
            # Gradients mostly cancel, so at their scale the mean would hide under θ.
            if mean and (length := math.hypot(*arrows.mean(0))):
                yield _arrow(
                    update.start, arrows.mean(0) / length * _ARROW * self._width, _MEAN, 3, alpha
                )


def _contours(axes: Axes, surface: Surface) -> None:
    """Levels enclose growing shares of the area, which suits a bowl and a plateau alike."""
    losses = np.ma.masked_invalid(surface.loss)
    levels = np.unique(np.quantile(losses.compressed(), np.linspace(0, 1, _LEVELS) ** 1.5))
    if len(levels) > 1:
        shades = [
            (1 - 0.42 * s, 1 - 0.26 * s, 1 - 0.12 * s) for s in np.linspace(0, 1, len(levels))
        ]
        axes.contourf(surface.x, surface.y, losses, levels, colors=shades)
        axes.contour(surface.x, surface.y, losses, levels, colors="#7f9bb5", linewidths=0.25)
    axes.plot(*surface.lowest, "*", color="#1b7f3b", markersize=11)
    axes.set(xlim=surface.x[[0, -1]], ylim=surface.y[[0, -1]], aspect="equal")


def _arrow(start: np.ndarray, by: np.ndarray, colour: str, width: float, alpha: float) -> Artist:
    return FancyArrowPatch(
        tuple(start),
        tuple(start + by),
        arrowstyle="-|>",
        mutation_scale=6 + 2 * width,
        shrinkA=0,
        shrinkB=0,
        color=colour,
        linewidth=width,
        alpha=alpha,
    )


def _ellipse(centre: np.ndarray, covariance: np.ndarray, alpha: float) -> Artist:
    variances, directions = np.linalg.eigh(covariance)
    width, height = 4 * np.sqrt(variances.clip(0))
    angle = math.degrees(math.atan2(directions[1, 0], directions[0, 0]))
    outline = {"fill": False, "color": _SAMPLE, "linestyle": "--", "linewidth": 1.4}
    return Ellipse(tuple(centre), width, height, angle=angle, alpha=alpha, **outline)
