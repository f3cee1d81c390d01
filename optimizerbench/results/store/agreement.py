"""What two folders must agree on to be merged."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from optimizerbench.results.store.manifest import Described, Edition, Manifest

Fact = tuple[str, Any, Any]
"""What it is about, and its value in each folder."""

_ADDITIVE = ("description", "tasks", "optimizers", "seeds", "max_dim")
_ANY_RELEASE = ("python", "optimizerbench")  # The protocol says what the harness computes.


def facts(
    one: Manifest, other: Manifest, run_keys: Iterable[str], torches: Iterable[Mapping[str, str]]
) -> Iterator[Fact]:
    """Yield the most telling first.

    Both folders hold runs under `run_keys`. `torches` has each folder's releases by optimizer.
    """
    yield from (fact for fact in _shared(one.suite, other.suite) if fact[0] not in _ADDITIVE)
    yield "the protocol", one.protocol, other.protocol
    yield "the device", one.device, other.device
    for library, *_ in _shared(one.versions, other.versions):
        if library not in _ANY_RELEASE:
            yield library, one.release(library), other.release(library)
    for key in run_keys:
        yield f"the torch of runs/{key}", one.torch_of(key), other.torch_of(key)
    yield from ((f"the torch of {name}'s runs", a, b) for name, a, b in _shared(*torches))
    for key, *editions in _shared(one.editions, other.editions):
        yield f"the code with the key {key}", editions[0].fingerprint, editions[1].fingerprint
        yield from _inputs(*editions)
    for kind in ("task", "optimizer"):
        for name, *both in _shared(getattr(one, f"{kind}s"), getattr(other, f"{kind}s")):
            if both[0].id != both[1].id:
                yield from _named(f"{kind} {name}", one, other, *both)


def _named(
    name: str, one: Manifest, other: Manifest, first: Described, second: Described
) -> Iterator[Fact]:
    """Two keys of a user's code may yet stand for the same, as one of format 1 and a newer one."""
    editions = one.editions.get(first.code), other.editions.get(second.code)
    if editions[0] and editions[1]:
        yield from _inputs(editions[0], editions[1])
    if not _keys(one, first.code) & _keys(other, second.code):
        yield f"the code of {name}", first.code, second.code
    for key, *values in _shared(first.details, second.details):
        if key == "protocol":  # A later release may have added to it.
            yield from ((f"`{k}` of {name}", a, b) for k, a, b in _shared(*values))
        elif key != "file":
            yield f"`{key}` of {name}", values[0], values[1]
    if first.code == second.code:
        yield f"the identity of {name}", first.id, second.id


def _keys(manifest: Manifest, key: str) -> set[str]:
    """Return the digests by which another folder may know the same code."""
    edition = manifest.editions.get(key)
    if edition is None:
        return {key}
    if any(e.refuted and e.fingerprint == edition.fingerprint for e in manifest.editions.values()):
        return {key}  # It reads something unseen.
    if any(not name.startswith("library ") for name in edition.inputs):
        return {key, edition.fingerprint}  # Format 1 did not note inputs.
    return {key, edition.fingerprint, edition.released}


def _inputs(one: Edition, other: Edition) -> Iterator[Fact]:
    return ((f"the {name}", a, b) for name, a, b in _shared(one.inputs, other.inputs))


def _shared(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[Fact]:
    return [(key, one[key], other[key]) for key in one if key in other]
