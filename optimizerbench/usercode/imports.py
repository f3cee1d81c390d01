"""Read files, and follow their import lines to the modules that a run may need later."""

import ast
import functools
import importlib.machinery
import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from optimizerbench.errors import InputError
from optimizerbench.usercode.libraries import RESERVED, is_users

Files = dict[str, tuple[str, str]]
"""A module's name to its path and its text."""


def read(path: str | Path) -> tuple[str, str]:
    try:
        return str(path), importlib.util.decode_source(Path(path).read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def file_of(spec: importlib.machinery.ModuleSpec) -> str:
    """Return a module's path. A folder without `__init__.py` counts as if it had an empty one."""
    folder = next(iter(spec.submodule_search_locations or ()), None)
    return spec.origin or (str(Path(folder, "__init__.py")) if folder else "")


def text_of(spec: importlib.machinery.ModuleSpec) -> tuple[str, str]:
    return read(spec.origin) if spec.origin else (file_of(spec), "")


def is_relative(file: tuple[str, str]) -> bool:
    """Tell whether a file imports relative to a package that it lies in."""
    return bool(re.search(r"^\s*from\s+\.", file[1], re.MULTILINE))


def place_in_package(path: Path) -> tuple[Path, str]:
    """Return the folder above a file's package, and the file's name as a module."""
    top = path.parent
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    parts = path.relative_to(top.parent).with_suffix("").parts
    return top.parent, ".".join(parts).removesuffix(".__init__")


def named_in(files: Mapping[str, tuple[str, str]]) -> set[str]:
    """Return every module that the files' import lines name, also inside functions."""
    return {name for module, file in files.items() for name in _named(module, *file)}


def followed(files: Files, search: Sequence[str], start: Sequence[str] = ()) -> Files:
    """Add the user's modules that `start` and the files name, and those that they name in turn."""
    found, waiting = dict(files), [*start, *named_in(files)]
    while waiting:
        for name, spec in _with_parents(waiting.pop(), search):
            if name not in found:
                found[name] = text_of(spec)
                waiting += _named(name, *found[name])
    return found


def _with_parents(
    module: str, search: Sequence[str]
) -> Iterator[tuple[str, importlib.machinery.ModuleSpec]]:
    parts = module.split(".")
    for depth, part in enumerate(parts if parts[0] not in RESERVED else ()):
        spec = importlib.machinery.PathFinder.find_spec(part, list(search)) if search else None
        if spec is None or not is_users(file_of(spec)) or not file_of(spec).endswith(".py"):
            return
        search = list(spec.submodule_search_locations or ())
        yield ".".join(parts[: depth + 1]), spec


@functools.lru_cache(maxsize=256)
def _named(module: str, path: str, text: str) -> tuple[str, ...]:
    try:
        tree = ast.parse(text, path)
    except SyntaxError as error:
        raise InputError(f"SyntaxError: {error.msg} ({path}, line {error.lineno})") from error
    package = module.split(".")[: None if path.endswith("__init__.py") else -1]
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else []
            names += [".".join(filter(None, [*parents, node.module, a.name])) for a in node.names]
    return tuple(names)
