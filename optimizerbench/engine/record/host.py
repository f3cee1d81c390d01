"""The arithmetic that depends on the setting and the step count alone, as a Python function.

Running it as Python keeps Python's float64, its rounding and its exceptions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

HostFunction = Callable[..., tuple[tuple[Any, ...], tuple[Any, ...]] | None]
"""Maps this step's host numbers to the next step's and the graph's; None if a guard fails."""


class HostCode:
    """Straight-line code under construction. Equal expressions share a name."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[str, str] = {}
        self._functions: dict[Callable[..., Any], str] = {}
        self._namespace: dict[str, Any] = {"inf": math.inf, "nan": math.nan}

    def assign(self, expression: str) -> str:
        if expression not in self._names:
            self._names[expression] = f"v{len(self._names)}"
            self._lines.append(f"{self._names[expression]} = {expression}")
        return self._names[expression]

    def guard(self, condition: str) -> None:
        line = f"if not ({condition}): return None"
        if line not in self._lines:
            self._lines.append(line)

    def name_of(self, function: Callable[..., Any]) -> str:
        name = self._functions.setdefault(function, f"{function.__name__}_{len(self._functions)}")
        self._namespace[name] = function
        return name

    def finish(self, inputs: Sequence[str], *outputs: Sequence[str]) -> tuple[HostFunction, str]:
        """Return the function and its text."""
        returned = ", ".join(f"({''.join(f'{name}, ' for name in group)})" for group in outputs)
        body = "".join(f"    {line}\n" for line in [*self._lines, f"return {returned}"])
        text = f"def step({', '.join(inputs)}):\n{body}"
        exec(text, self._namespace)
        return self._namespace["step"], text
