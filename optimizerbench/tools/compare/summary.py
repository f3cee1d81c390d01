"""A verdict in short: the place, by how much, and at what price."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from optimizerbench.ranking.measures import REFERENCE
from optimizerbench.report import Amount, Table, Value, captions, effects, notes
from optimizerbench.tools.compare import details, remarks
from optimizerbench.tools.compare.placings import Placings


class Summary:
    def __init__(self, placings: Placings) -> None:
        self._placings = placings
        self._losses = functools.cache(functools.partial(effects.losses, placings))
        self._speedups = functools.cache(functools.partial(effects.speedups, placings))
        held = (placings.reference(task) for task in placings.tasks)
        self._reference = " or ".join(dict.fromkeys(filter(None, held))) or "adamw"

    def as_json(self, name: str, task: str | None) -> dict[str, Any]:
        rivals = {} if task is None else self._rivals(name, task)
        figures = {key: _json(amount) for key, amount in self._figures(name, task).items()}
        return figures | rivals

    def table(self) -> Table:
        """Return the figures alone, each with its interval."""
        keys = "loss", "reference_loss", "leader_loss", "speedup", "time", "state"
        rows: list[list[Value]] = []
        for name, task in self._placings.placed():
            figures = self._figures(name, task)
            rows.append([name, task or "overall", *map(figures.get, keys)])
        header = [
            "optimizer",
            "task",
            "loss",
            self._reference,
            "leader",
            "speed-up",
            "time",
            "state",
        ]
        sample = captions.median_uncertainty(self._placings, self._placings.suite.seeds)
        return Table("Loss, speed-up and cost", header, rows, [*self._legend(), sample])

    def screen(self) -> Table:
        """Return the whole verdict as one table, short enough for two to share a screen."""
        placings = self._placings
        rows = [self._row(name, task) for name, task in placings.placed()]
        header = ["optimizer", "task", "place", "of", "loss", self._reference, "leader"]
        header += ["speed-up", "time", "state"]
        if len(placings.newcomers) == 1:  # The notes name it, and the screen is wide enough.
            header, rows = header[1:], [row[1:] for row in rows]
        said = [line for name in placings.newcomers for line in self._standing(name)]
        said += [*remarks.notes_on(placings), *self._legend()]
        said.append(captions.brackets(placings))
        return Table(details.title(placings), header, rows, said)

    def _row(self, name: str, task: str | None) -> list[Value]:
        placings, figures = self._placings, self._figures(name, task)
        standings, span = placings.standings(task), placings.places(name, task)
        place = Amount(standings.place[name], ".0f", interval=span), len(standings.names)
        short = {key: amount and replace(amount, interval=None) for key, amount in figures.items()}
        leader = self._rivals(name, task)["leader"] if task else None
        losses = short.get("loss"), short.get("reference_loss")
        leading = leader and f"{short['leader_loss']} ({leader})"
        cost = short["time"], short["state"]
        return [name, task or "overall", *place, *losses, leading, figures.get("speedup"), *cost]

    def _rivals(self, name: str, task: str) -> dict[str, str | None]:
        leader = self._placings.opponents(name, task).get("leader")
        return {"reference": self._placings.reference(task), "leader": leader}

    def _figures(self, name: str, task: str | None) -> dict[str, Amount | None]:
        """Losses and speed-ups are not averaged over tasks, so overall there is only the cost."""
        scope = self._placings.select([task]) if task else self._placings
        time, state = effects.overall_cost(scope, name) or (None, None)
        if task is None:
            return {"time": time, "state": state}
        losses, rivals = self._losses(task), self._rivals(name, task)
        return {
            "loss": losses[name],
            **{f"{role}_loss": losses[other] if other else None for role, other in rivals.items()},
            "speedup": self._speedups(task).get(name),
            "time": time,
            "state": state,
        }

    def _standing(self, name: str) -> Iterator[str]:
        placings = self._placings
        if name in placings.standings().names:
            sides = zip(("above", "below"), placings.beside(name), strict=True)
            if near := [f"{' and '.join(others)} {word}" for word, others in sides if others]:
                yield f"{name}: its neighbours overall are {', '.join(near)}"
            counts = [
                f"{' / '.join(map(str, placings.record(name, other)))} against {other}"
                for other in dict.fromkeys(placings.opponents(name).values())
            ]
            if counts:
                yield f"{name}: won / tied / lost {', '.join(counts)}"
        tuned = [
            (task, name, f"{placings.settings_tried(name, task)} settings tried, best {best}")
            for task in placings.tasks
            if name in placings.ranked(task) and (best := remarks.best(placings, name, task))
        ]
        yield from notes.about(tuned, placings.tasks)

    def _legend(self) -> list[str]:
        training = self._placings.is_training()
        return [
            f"Loss: the median final {captions.loss(training)}. "
            "Time of an update and bytes of state: multiples of AdamW's.",
            captions.speedup(self._reference, REFERENCE, training),
        ]


def _json(amount: Amount | None) -> dict[str, Any] | None:
    if amount is None:
        return None
    parts = amount.parts()
    return {key.strip() or "value": parts[key] for key in ("", " low", " high", " outcome")}
