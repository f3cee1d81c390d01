"""Digests of records. A new field joins them unasked, and changes none while at its default."""

import dataclasses
from collections.abc import Container, Mapping
from typing import Any

from optimizerbench.records import format1

NOT_IN_KEY = {"key": False}
"""As a field's metadata: it tells records apart in one process, and is left out of digests."""


def digest(*parts: Any) -> str:
    """Hash JSON values and records, alike in every process."""
    return format1.hashed(parts, parts_of)


def parts_of(record: Any, but: Container[str] = ()) -> list[Any]:
    """Return what is hashed of a record: its compared fields, `but` some."""
    if not dataclasses.is_dataclass(record):
        raise TypeError(f"{record!r} cannot be part of a key")
    fields = [
        field
        for field in dataclasses.fields(record)
        if field.compare and field.metadata != NOT_IN_KEY and field.name not in but
    ]
    values = {field.name: getattr(record, field.name) for field in fields}
    defaults = {field.name: _default(field) for field in fields}
    first, later = split(type(record), values, defaults)
    return [*first.values(), later] if later else [*first.values()]


def split(
    kind: type, values: Mapping[str, Any], defaults: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields of format 1, and the later ones that are not at their defaults.

    So the default of a later field must never change: it means "as before there was this field".
    """
    known = [cls.__name__ for cls in kind.__mro__ if cls.__name__ in format1.FIELDS]
    first = {name: values[name] for name in format1.FIELDS[known[0]]} if known else {}
    later = sorted(name for name in values.keys() - first.keys() if values[name] != defaults[name])
    return first, {name: values[name] for name in later}


def _default(field: dataclasses.Field[Any]) -> Any:
    make = field.default_factory
    return field.default if make is dataclasses.MISSING else make()
