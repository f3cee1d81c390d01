"""What `compare` returns: the placings as tables and as JSON."""

import dataclasses
import json
from typing import Any

from optimizerbench.errors import InputError
from optimizerbench.report.table import remark
from optimizerbench.tools.compare import details, gate
from optimizerbench.tools.compare.placings import Placings
from optimizerbench.tools.compare.summary import Summary


class Comparison(Placings):
    """The verdict on one kind of task, with any on the training tasks as `train`."""

    no_training = ""
    """Why a comparison with the default fields and tasks has no `train`."""
    training_error: InputError | None = None

    def below(self, rival: str) -> list[str]:
        """Return a sentence for each newcomer and verdict in which it is surely below a rival.

        That is one paired test of the overall ranks at 5%. An empty list means that each newcomer
        has passed a test that it could have failed; where there was none, this raises.
        """
        if self.training_error:
            raise self.training_error
        return gate.below(self, rival)

    def as_json(self) -> dict[str, Any]:
        """Return `tasks` and `overall` as in ranking.json, and the `newcomers` in detail."""
        newcomers: dict[str, Any] = {
            name: {"tasks": {}, "overall": None, "untuned": dict(untuned)}
            for name, untuned in self.untuned.items()
        }
        summary = Summary(self)
        for name, task in self.placed():
            found = _standing(self, name, task) | summary.as_json(name, task)
            if task is None:
                newcomers[name]["overall"] = found
            else:
                newcomers[name]["tasks"][task] = found | {
                    "best_settings": list(map(dict, self.winners(task, name))),
                    "engine": self.cell(task, name).engine,
                }
        return {
            "seeds": self.suite.seeds,
            "steps": self.suite.steps,
            "newcomers": newcomers,
            "tasks": {task: _ranking(self, task) for task in self.tasks},
            "overall": _ranking(self, None),
            "notes": [*details.notes_on(self), *filter(None, [self.no_training])],
            **({"train": self.train.as_json()} if self.train else {}),
        }

    def render(self, form: str = "table") -> str:
        """Return the text in `table`, `json`, `csv`, `markdown` or `latex` form."""
        if form == "json":
            return json.dumps(self.as_json(), indent=2)
        if form == "csv":  # It holds only one table.
            places = details.places(self)
            more = details.places(self.train, "train").rows if self.train else []
            return dataclasses.replace(places, rows=[*places.rows, *more]).render(form)
        summary = Summary(self)
        if form == "table":
            tables = [summary.screen()]
        else:
            others = summary.table(), details.neighbours(self), details.records(self)
            tables = [details.places(self), *(table for table in others if table.rows)]
        second = self.train.render(form) if self.train else remark(self.no_training, form)
        return "\n\n".join(filter(None, [*(table.render(form) for table in tables), second]))

    def __repr__(self) -> str:
        return self.render()

    def _repr_markdown_(self) -> str:
        return self.render("markdown")


def _ranking(placings: Placings, task: str | None) -> dict[str, Any]:
    standings = placings.standings(task)
    tried = {name: placings.settings_tried(name, task) for name in standings.names}
    return standings.as_json() | {"settings_tried": tried}


def _standing(placings: Placings, name: str, task: str | None) -> dict[str, Any]:
    standings = placings.standings(task)
    above, below = placings.beside(name, task)
    keys = ("optimizer", "wins", "ties", "losses")
    return {
        "place": standings.place[name],
        "place_interval": placings.places(name, task),
        "of": len(standings.names),
        "average_rank": standings.average_rank[name],
        "interval": standings.interval(name),
        "settings_tried": placings.settings_tried(name, task),
        "above": above,
        "below": below,
        "record": {
            role: dict(zip(keys, (other, *placings.record(name, other, task)), strict=True))
            for role, other in placings.opponents(name, task).items()
        },
    }
