"""The keys of code that comes with the benchmark or with a library."""

import functools
import importlib
import tomllib
from pathlib import Path
from types import ModuleType
from typing import Any

from optimizerbench import resources
from optimizerbench.records import digest
from optimizerbench.usercode import imports, libraries, syntax

OPTIM = f"{libraries.PACKAGE}.optim"


def key_of(fingerprint: str) -> str:
    """Return the key under which the results of a shipped task or optimizer are stored."""
    return _earlier_keys().get(fingerprint, fingerprint)


def installed(where: str, value: Any, name: str) -> str:
    """Return the key of a value in an installed module."""
    top = where.partition(".")[0]
    package = ".".join(where.split(".")[: 2 if top in ("torch", libraries.PACKAGE) else 1])
    if package == OPTIM:
        return _own_optimizer(value.__module__, value.__name__)
    return in_library(importlib.import_module(package), getattr(value, "__qualname__", name))


def in_library(package: ModuleType, name: str) -> str:
    """Know a name by its package's whole text and release."""
    return digest(_text(package), libraries.release(package.__name__.partition(".")[0]), name)


def own_optimizers(names: set[str]) -> list[str]:
    """Return the keys of the classes and functions of `optimizerbench.optim` with these names."""
    folder = Path(importlib.import_module(OPTIM).__path__[0])
    files = sorted(folder.glob("[!_]*.py"))
    modules = [importlib.import_module(f"{OPTIM}.{file.stem}") for file in files]
    return [
        _own_optimizer(module.__name__, name)
        for module in modules
        for name in sorted(names & vars(module).keys())
        if getattr(vars(module)[name], "__module__", "") == module.__name__
    ]


@functools.cache
def _own_optimizer(module: str, name: str) -> str:
    files: imports.Files = {}
    wanted = {module}
    while new := wanted - files.keys():
        files |= {each: imports.read(str(importlib.import_module(each).__file__)) for each in new}
        named = {imported.rpartition(".")[0] for imported in imports.named_in(files)}
        wanted |= {each for each in named if each.startswith(f"{OPTIM}.")}
    texts = {each: text for each, (_, text) in files.items()}
    return key_of(digest(syntax.fingerprint(texts, [name]), name))


@functools.cache
def _text(package: ModuleType) -> str:
    folders = getattr(package, "__path__", ())
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    alone = getattr(package, "__file__", None) or ""
    if not files and not alone.endswith(".py"):  # It is compiled, or built into Python.
        return digest(package.__name__, Path(alone).read_bytes().hex() if alone else "")
    return digest([imports.read(path)[1] for path in files or [Path(alone)]])


@functools.cache
def _earlier_keys() -> dict[str, str]:
    return tomllib.loads((resources.shipped("configs") / "keys.toml").read_text("utf-8"))
