"""Find how an unknown optimizer has to be driven, by trying it on a tiny problem."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from optimizerbench import engine, source
from optimizerbench.records import Entry, Protocol, Result, Run, Setting
from optimizerbench.task import get_task

_TASKS = ("sphere-16", "matrix-quadratic-16")
_STEPS = 24  # enough to reach a Hessian that is refreshed only now and then
_MODULE_NAMES = ("model", "module", "net", "network")
_MISSED_CLOSURE = ("closure", "'NoneType' object is not callable")
_ASK_TELL = Protocol("ask-tell", "none")


def candidates(entry: Entry, inherited: Protocol | None) -> list[Protocol]:
    """Return the protocols that reading the code leaves open, the likeliest first."""
    make = source.load(entry.code)
    if hasattr(make, "ask") and hasattr(make, "tell"):
        return [_ASK_TELL]
    plain = Protocol(takes=_takes(make), keeps_grad=bool(inherited and inherited.keeps_grad))
    if hasattr(make, "fused_backward"):
        return [dataclasses.replace(plain, call="fused-backward")]
    first = inherited or plain
    if inherited and not source.is_users(inspect.unwrap(make.step).__code__.co_filename):
        return [dataclasses.replace(first, takes=first.takes if _keeps_init(make) else plain.takes)]
    text = "".join(text for _, text in entry.code.modules.values())
    takes_closure = not hasattr(make, "step") or len(inspect.signature(make.step).parameters) > 1
    if text and not (takes_closure or "autograd" in text or "use_muon" in text):
        return [dataclasses.replace(first, call="step")]
    changes: list[dict[str, Any]] = [
        {},
        {"call": "closure"},
        {"call": "step-closure"},
        {"gradient": "create-graph"},
        {"call": "closure", "gradient": "create-graph"},
        {"call": "closure", "gradient": "none"},
        {"matrix_flag": "use_muon"},
    ]
    others = [dataclasses.replace(plain, **change) for change in changes]
    return list(dict.fromkeys([first, *others, *([] if inspect.isclass(make) else [_ASK_TELL])]))


def probe(entry: Entry, protocols: Sequence[Protocol], setting: Setting) -> Protocol:
    """Return the first protocol that moves it, or else the one that best shows what is wrong."""
    tried: list[tuple[Protocol, Result]] = []
    for task in _TASKS:
        results = dict(_trials(entry, protocols, setting, task))
        tried += results.items()
        for protocol, result in results.items():
            if not result.message and (result.history != result.history[0]).any():
                return _with_first_gradient(protocol, results)

    def misleading(trial: tuple[Protocol, Result]) -> tuple[bool, bool]:
        message = trial[1].message
        return bool(message), any(hint in message.partition(" (/")[0] for hint in _MISSED_CLOSURE)

    return min(tried, key=misleading)[0]


def _trials(
    entry: Entry, protocols: Sequence[Protocol], setting: Setting, task: str
) -> Iterator[tuple[Protocol, Result]]:
    for protocol in protocols:
        run = Run(dataclasses.replace(entry, protocol=protocol), setting, get_task(task), 0, _STEPS)
        yield protocol, engine.compute([run], "eager", "cpu")[0]


def _with_first_gradient(protocol: Protocol, results: dict[Protocol, Result]) -> Protocol:
    """Tell SAM from L-BFGS: a gradient that is there already changes where it first evaluates.

    Without that gradient SAM would run too, but as its base optimizer.
    """
    primed = dataclasses.replace(protocol, call="step-closure")
    if protocol.call != "closure" or primed not in results or results[primed].message:
        return protocol
    return primed if results[primed].history[1] != results[protocol].history[0] else protocol


def _takes(make: Any) -> Any:
    parameters = inspect.signature(make).parameters.values()
    first, second, *_ = [p.name for p in parameters if p.kind is not p.VAR_KEYWORD] + ["", ""]
    if first in _MODULE_NAMES:
        return "module-and-params" if second == "params" else "module"
    return "params" if first else "params-by-name"


def _keeps_init(make: type) -> bool:
    return not source.is_users(inspect.getfile(make.__init__))  # type: ignore[misc]
