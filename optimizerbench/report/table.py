"""One table, five formats. Text stays text in each of them."""

import csv
import io
import json
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from optimizerbench.errors import unknown

FORMATS = ("table", "json", "csv", "markdown", "latex")
_MEDALS = {
    "table": ("\x1b[1m{}\x1b[0m", "\x1b[3m{}\x1b[0m", "\x1b[4m{}\x1b[0m"),
    "markdown": ("**{}**", "*{}*", "<ins>{}</ins>"),
    "latex": (r"\textbf{{{}}}", r"\textit{{{}}}", r"\underline{{{}}}"),
}
_MARKDOWN = str.maketrans(
    {c: f"\\{c}" for c in "\\`*_[]|~$"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
)
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # after \\, these would be read as its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "×": r"$\times$"}
)


@dataclass(frozen=True)
class Amount:
    """A figure in a table. JSON and CSV get its full value, and its other parts as columns."""

    value: float
    spec: str = ".2f"
    margin: float | None = None
    place: int | None = None
    """First is bold, second italic and third underlined."""
    interval: tuple[float, float] | None = None
    """For a figure whose uncertainty is not the same on both sides."""
    unit: str = ""
    words: tuple[tuple[float, str], ...] = ()
    """Values that are shown as a word, such as an infinite loss."""

    @property
    def word(self) -> str:
        return dict(self.words).get(self.value, "")

    def text(self, number: float) -> str:
        """Write one number. Significant digits do not apply to an exact 0."""
        if word := dict(self.words).get(number):
            return word
        if number == 0 and self.spec.endswith("g"):
            return "0"
        return f"{number:{self.spec}}".removesuffix(".")

    def parts(self) -> dict[str, float | str | None]:
        """Return its columns in JSON and CSV, by the ends of their names. JSON has no infinity."""
        low, high = (end if math.isfinite(end) else None for end in self.interval or [math.nan] * 2)
        figures = {"": None if self.word else self.value, " margin": self.margin}
        return {**figures, " low": low, " high": high, " outcome": self.word or None}

    def __str__(self) -> str:
        text = self.word or self.text(self.value) + self.unit
        if self.margin is not None:
            return f"{text} ±{self._margin(self.margin)}"
        if self.interval and not (self.word and self.interval[0] == self.interval[1]):
            return f"{text} ({self.text(self.interval[0])} to {self.text(self.interval[1])})"
        return text

    def _margin(self, margin: float) -> str:
        """Only an exact 0 may read as no uncertainty, so a tiny margin is rounded up."""
        if margin == 0:
            return "0"
        return re.sub(r"^(0\.0*)0$", r"\g<1>1", self.text(margin))


Value = str | int | Amount | None


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Value]]
    notes: Sequence[str] = ()
    train: "Table | None" = None
    """The same table of the training tasks, where this one is of functions. CSV leaves it out."""

    def render(self, form: str = "table", styled: bool | None = None) -> str:
        """Return one of `FORMATS`. By default a terminal gets styles and a pipe gets none."""
        if form not in FORMATS:
            raise unknown("format", form, FORMATS)
        if styled is None:
            styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        if form == "json":
            return json.dumps(self.as_json(), indent=2)
        if form == "csv":
            return self._csv()
        marked = {"markdown": self._markdown, "latex": self._latex}
        text = self._text(styled) if form == "table" else marked[form]()
        return f"{text}\n\n{self.train.render(form, styled)}" if self.train else text

    def __str__(self) -> str:
        return self.render()

    def as_json(self) -> dict[str, Any]:
        header, rows = self._values()
        own = {"title": self.title, "columns": header, "rows": rows, "notes": list(self.notes)}
        return own | {"train": self.train.as_json()} if self.train else own

    def _csv(self) -> str:
        header, rows = self._values()
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in [header, *rows])
        return text.getvalue().removesuffix("\n")

    def _text(self, styled: bool) -> str:
        table = columns([self.header, *self.rows], self._align(), styled)
        notes = "\n".join(map(_printable, self.notes))
        return "\n\n".join(filter(None, [_printable(self.title), table, notes]))

    def _markdown(self) -> str:
        header, *rows = self._marked("markdown", _markdown)
        rule = [":--" if side == "<" else "--:" for side in self._align()]
        table = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
        notes = "\n".join(f"- {_markdown(note)}" for note in self.notes)
        return "\n\n".join(filter(None, [_markdown(self.title), table, notes]))

    def _latex(self) -> str:
        header, *rows = (" & ".join(row) + r" \\" for row in self._marked("latex", _latex))
        sides = self._align().translate(str.maketrans("<>", "lr"))
        comments = [f"% {_printable(text)}" for text in [self.title, *self.notes]]
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*comments, rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}"])

    def _marked(self, form: str, escape: Callable[[str], str]) -> list[list[str]]:
        rows: list[Sequence[Value]] = [self.header, *self.rows]
        return [[_medal(cell, escape(_shown(cell)), form) for cell in row] for row in rows]

    def _align(self) -> str:
        texts = (any(isinstance(r[i], str) for r in self.rows) for i in range(len(self.header)))
        return "".join("<" if text else ">" for text in texts)

    def _values(self) -> tuple[list[str], list[list[Any]]]:
        named: list[tuple[str, list[Any]]] = []
        for index, name in enumerate(self.header):
            cells = [row[index] for row in self.rows]
            parts = [cell.parts() if isinstance(cell, Amount) else {"": cell} for cell in cells]
            for end in ("", " margin", " low", " high", " outcome"):
                values = [part.get(end) for part in parts]
                if not end or any(value is not None for value in values):
                    named.append((name + end, values))
        rows = zip(*(values for _, values in named), strict=True)
        return [name for name, _ in named], list(map(list, rows))


def remark(text: str, form: str) -> str:
    """Return a line that stands between tables in `table`, `markdown` or `latex` form."""
    if form == "markdown":
        return _markdown(text)
    return f"% {_printable(text)}" if text and form == "latex" else _printable(text)


def columns(rows: Sequence[Sequence[Value]], align: str, styled: bool = False) -> str:
    """Lay out rows as plain text. `align` has `<` or `>` for each column."""
    widths = [max(len(_shown(cell)) for cell in column) for column in zip(*rows, strict=True)]

    def padded(cell: Value, side: str, width: int) -> str:
        text = _shown(cell)
        marked = _medal(cell, text, "table") if styled else text
        gap = " " * (width - len(text))
        return marked + gap if side == "<" else gap + marked

    return "\n".join("  ".join(map(padded, row, align, widths)).rstrip() for row in rows)


def _shown(cell: Value) -> str:
    return "-" if cell is None else _printable(str(cell))


def _medal(cell: Value, text: str, form: str) -> str:
    if isinstance(cell, Amount) and cell.place and cell.place <= 3:
        return _MEDALS[form][cell.place - 1].format(text)
    return text


def _printable(text: str) -> str:
    """Keep a name or a message from ending a line or moving the terminal's cursor."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _markdown(text: str) -> str:
    return _printable(text).translate(_MARKDOWN)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = _printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
