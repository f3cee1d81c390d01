"""From names to a GIF."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from optimizerbench import field
from optimizerbench.errors import InputError, unknown
from optimizerbench.report.figures import style
from optimizerbench.results.store.files import atomic
from optimizerbench.task import instance
from optimizerbench.task.registry import at_dim, get_task
from optimizerbench.tools.animate.panel import LEGEND, Panel, Phase
from optimizerbench.tools.animate.surface import Surface, surface_of
from optimizerbench.tools.animate.track import Track, setting_for, track

DEFAULT_OPTIMIZERS = ("esgd", "cma-es", "sgd", "adam")
_MILLISECONDS: dict[Phase, int] = {"sample": 160, "mean": 600, "step": 500}
_LAST_MILLISECONDS = 2000
_MOST_STEPS = 1000
_BOX, _WIDEST = (-5.0, 5.0), 1e30


def animate(
    function: str,
    optimizers: Sequence[Any] = DEFAULT_OPTIMIZERS,
    out: str | Path = "animation.gif",
    *,
    steps: int = 72,
    seed: int = 0,
    box: float | None = None,
    hyperparameters: Mapping[str, Mapping[str, Any]] | None = None,
) -> Path:
    """Film `steps` evaluations of each optimizer at d = 2, from one start in [-box, box].

    By default the box is the task's `BOX`, or ±5.
    `hyperparameters` are by optimizer name. A step size that is not given is tuned on this run.
    """
    path = Path(out).expanduser()
    _check(path, steps, seed, box)
    task = get_task(at_dim(function, 2), (-box, box) if box else None, default_box=_BOX)
    listed = [optimizers] if isinstance(optimizers, str) else optimizers
    entries = {entry.name: entry for entry in map(field.get_entry, listed)}
    if not entries:
        raise InputError("there is no optimizer to animate")
    spelled = {name.lower(): name for name in entries}
    given = {spelled.get(n.strip().lower(), n): k for n, k in (hyperparameters or {}).items()}
    for name, keywords in given.items():
        if name not in entries:
            raise unknown("optimizer in this animation:", name, entries)
        field.check_keywords(entries[name], keywords)
    tracks = [
        track(entry, setting_for(entry, given.get(name, {}), task, seed, steps), task, seed, steps)
        for name, entry in entries.items()
    ]
    with style():
        _save(
            path, _frames(task.function, surface_of(instance(task, seed, "float64")), tracks, steps)
        )
    return path


def _check(path: Path, steps: int, seed: int, box: float | None) -> None:
    if path.suffix.lower() != ".gif" or path.is_dir():
        raise InputError(f"the animation must be a file whose name ends in .gif, not {path}")
    if not 1 <= steps <= _MOST_STEPS:
        raise InputError(f"steps must be from 1 to {_MOST_STEPS}, not {steps}")
    if seed < 0:
        raise InputError(f"the seed must be at least 0, not {seed}")
    if box is not None and not 0 < box <= _WIDEST:
        raise InputError(f"the box must be above 0 and at most {_WIDEST:g}, not {box}")


def _frames(
    title: str, surface: Surface, tracks: Sequence[Track], steps: int
) -> Iterator[tuple[Image.Image, int]]:
    """Yield each picture with its duration. The contours are drawn once, and restored."""
    columns = 2 if len(tracks) == 4 else min(3, len(tracks))
    rows = math.ceil(len(tracks) / columns)
    figure = Figure((max(5.4, 3.9 * columns), 0.9 + 4.2 * rows), dpi=90)
    figure.set_layout_engine("constrained", hspace=0.06, h_pad=0.08)
    canvas = FigureCanvasAgg(figure)
    panels = [
        Panel(figure.add_subplot(rows, columns, i), surface, t) for i, t in enumerate(tracks, 1)
    ]
    across = 5 if columns > 1 else 3
    figure.legend(
        LEGEND.values(),
        LEGEND,
        loc="outside lower center",
        ncols=across,
        frameon=False,
        fontsize=8.5,
        columnspacing=1.2,
    )
    heading = figure.suptitle(title, fontsize=12, alpha=0)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for spent in range(1, steps + 1):
        batch = any(panel.ends_batch(spent) for panel in panels)
        for phase in _MILLISECONDS if batch else list(_MILLISECONDS)[:1]:
            canvas.restore_region(background)
            heading.set(text=f"{title}: evaluation {spent} of {steps}", alpha=1)
            figure.draw_artist(heading)
            for panel in panels:
                for artist in panel.artists(spent, phase):
                    panel.axes.draw_artist(panel.axes.add_artist(artist))
                    artist.remove()
            yield (
                Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"),
                _MILLISECONDS[phase],
            )


def _save(path: Path, frames: Iterator[tuple[Image.Image, int]]) -> None:
    """All frames share the first one's palette, so the contours never flicker."""
    pictures: list[Image.Image] = []
    durations = []
    for picture, milliseconds in frames:
        palette = pictures[0] if pictures else picture.quantize(255, Image.Quantize.MAXCOVERAGE)
        pictures.append(picture.quantize(palette=palette, dither=Image.Dither.NONE))
        durations.append(milliseconds)
    durations[-1] = _LAST_MILLISECONDS
    with atomic(path) as file:
        rest = pictures[1:]
        pictures[0].save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
