"""What a question of `check` answers."""

from typing import Literal

from optimizerbench.tools.check.walks import Walk

Verdict = Literal["ok", "note", "fault"]
Judgement = tuple[Verdict, str]

DESCENT = 0.9
"""The share of the first loss that counts as having descended."""
_REFUSALS = ("AssertionError", "NotImplementedError", "ValueError")


def failure(message: str) -> str:
    return f"it raises {message}" if message else "it gives NaN or infinity"


def is_refusal(message: str, updates: int) -> bool:
    """Tell whether an optimizer turned its parameters down at once, and did not break on them."""
    return not updates and message.startswith(_REFUSALS)


def broken(walk: Walk, where: str) -> Judgement:
    verdict: Verdict = "note" if is_refusal(walk.message, len(walk.points) - 1) else "fault"
    return verdict, f"{where} {failure(walk.message)}"
