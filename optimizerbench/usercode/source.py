"""Turn `FILE.py:NAME`, `MODULE:NAME` or an object into a `Code` record, and back again.

A user's files are read once. That text is what is hashed, sent to workers and executed, so an
edit in the middle of a sweep cannot put new results under an old key.
"""

import ast
import contextlib
import dataclasses
import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Code, digest
from optimizerbench.usercode.contents import Contents

SHIPPED_PACKAGES = ("torch", "pytorch_optimizer", "optimizerbench")
"""Those whose optimizers come with the benchmark."""
_PACKAGE = "optimizerbench"
_LIBRARIES = {*sys.stdlib_module_names, "torch"}
"""Some of their modules have no file."""
_loaded: dict[str, Any] = {}


def describe(target: str, base: Path = Path()) -> Code:
    """Return the record of `FILE.py`, `FILE.py:NAME` or `MODULE:NAME`; paths start at `base`."""
    where, _, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if where.endswith(".py"):
        return _describe_file((base / Path(where).expanduser()).resolve(), name)
    top = where.partition(".")[0]
    search = [str(base.resolve()), *sys.path]
    spec = importlib.machinery.PathFinder.find_spec(top, search) if top else None
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if spec and place and is_users(place) and top not in (_PACKAGE, "torch"):
        root = Path(place).parents[bool(spec.origin and spec.submodule_search_locations)]
        return _describe_users(where, name, _users_modules(where, [str(root)], {}))
    value = load(Code(target, target))
    package = ".".join(where.split(".")[: 2 if top in ("torch", _PACKAGE) else 1])
    version = _version(top)
    own_name = getattr(value, "__qualname__", name)
    return Code(digest(_package_digest(package), version, own_name), target, version)


def with_libraries(code: Code, but: Container[str] = ()) -> Code:
    """Make a user's record depend on the releases of the libraries that its files import, too."""
    imported = {name for key, file in code.modules.items() for name in _imports(key, *file)}
    tops = {name.partition(".")[0] for name in imported} - {*code.modules, *sys.stdlib_module_names}
    releases = [release for top in sorted(tops) if top not in but and (release := _version(top))]
    if any(name.startswith(f"{_PACKAGE}.optim") for name in imported):
        releases.append(_package_digest(f"{_PACKAGE}.optim"))
    return dataclasses.replace(code, digest=digest(code.digest, releases)) if releases else code


def describe_live(value: Any) -> Code:
    """Return the record of a class or function that is in memory, as one in a notebook is."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    if not _is_users_module(module) and getattr(sys.modules[module], name, None) is value:
        return describe(f"{module}:{name}")
    contents = Contents(value, _is_users_module)
    # A worker that imported these would run what is on disk now, which may have been edited.
    for entered in contents.modules & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[entered])
    return Code(contents.digest, f"{module}:{name}", live=value)


def contents_of(code: Code) -> Contents:
    """Walk what a user's code can reach. That of an installed optimizer ends at its package."""
    top = code.origin.replace(":", ".").partition(".")[0]
    if top in SHIPPED_PACKAGES and code.live is None:
        return Contents(None, _is_users_module)

    def enters(module: str) -> bool:
        return _is_users_module(module) or (code.live is None and module.partition(".")[0] == top)

    return Contents(load(code), enters)


@contextlib.contextmanager
def undoing(code: Code) -> Iterator[None]:
    """Undo what a user's code writes to its classes, modules and closures meanwhile."""
    before = contents_of(code)
    try:
        yield
    finally:
        before.restore()


def load(code: Code) -> Any:
    """Return the object that a record stands for."""
    if code.live is not None:
        return code.live
    if code.digest not in _loaded:
        module_name, _, name = code.origin.partition(":")
        module = _import(module_name, code.modules)
        if name and not hasattr(module, name):
            raise unknown(f"name in {module.__file__}:", name, _public(module))
        _loaded[code.digest] = getattr(module, name) if name else module
    return _loaded[code.digest]


def is_users(path: str) -> bool:
    """Tell a user's own file from an installed library's or the harness's."""
    return not path.startswith((*_library_folders(), "<frozen", "<string"))


@functools.cache
def _library_folders() -> tuple[str, ...]:
    """Return the usual folders, and any on the path that pip has installed packages into."""
    on_path = [Path(entry).absolute() for entry in sys.path]
    filled = [path for path in on_path if path != Path.cwd() and any(path.glob("*.dist-info"))]
    usual = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return tuple(f"{folder}{os.sep}" for folder in (*usual, *filled, Path(__file__).parents[1]))


def explain(error: BaseException) -> str:
    """Return an exception in one line, with the last place in a user's file that it passed."""
    return f"{type(error).__name__}: {error}{raised_at(error)}"


def raised_at(error: BaseException) -> str:
    """Return ` (FILE, line N)`, or an empty string if the error passed no file of a user."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""


def defined_at(value: Any) -> str:
    """Return ` (FILE, line N)`, or an empty string if no file holds the value."""
    try:
        value = inspect.unwrap(value)
        return f" ({inspect.getfile(value)}, line {max(1, inspect.getsourcelines(value)[1])})"
    except (OSError, TypeError):
        return ""


def _is_users_module(name: str) -> bool:
    module = sys.modules.get(name)
    if name == "__main__" or module is None:
        return True
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return is_users(path) if path else name.partition(".")[0] not in _LIBRARIES


def _public(module: ModuleType) -> list[str]:
    return [name for name in vars(module) if not name.startswith("_")]


def _describe_file(path: Path, name: str) -> Code:
    # A private name lets the file be called `torch.py` or `my optimizer.py`.
    modules = {"": _read(path)}
    for imported in _imports("", *modules[""]):
        _users_modules(imported, [str(path.parent)], modules)
    private = f"_user_{digest(sorted((key, text) for key, (_, text) in modules.items()))}"
    modules[private] = modules.pop("")
    return _describe_users(private, name, modules)


def _describe_users(module: str, name: str, modules: Mapping[str, tuple[str, str]]) -> Code:
    texts = sorted((key, text) for key, (_, text) in modules.items())
    return Code(digest(texts, module, name), f"{module}:{name}".rstrip(":"), modules=modules)


def _read(path: Path) -> tuple[str, str]:
    try:
        return str(path), importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def _imports(module: str, path: str, text: str) -> Iterator[str]:
    """Yield every module that a file may import, also from inside its functions."""
    try:
        tree = ast.parse(text, path)
    except SyntaxError as error:
        raise InputError(f"SyntaxError: {error.msg} ({path}, line {error.lineno})") from error
    package = module.split(".")[: None if path.endswith("__init__.py") else -1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, a.name])) for a in node.names)


def _users_modules(
    module: str, roots: list[str], found: dict[str, tuple[str, str]]
) -> dict[str, tuple[str, str]]:
    """Add a module, its parents and all that they import to `found`, where they are the user's."""
    parts = module.split(".")
    search: list[str] | None = [*roots, *sys.path]
    for depth, part in enumerate(parts):
        name = ".".join(parts[: depth + 1])
        spec = importlib.machinery.PathFinder.find_spec(part, search) if search else None
        if spec is None or name == _PACKAGE or name in _LIBRARIES:
            break
        search = list(spec.submodule_search_locations or ())
        path = spec.origin or str(Path(search[0], "__init__.py"))
        if not is_users(path) or not path.endswith(".py"):
            break
        if name not in found:
            found[name] = _read(Path(path)) if spec.origin else (path, "")
            for imported in _imports(name, *found[name]):
                _users_modules(imported, roots, found)
    return found


class _Texts(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports a user's modules from the text in their record."""

    def __init__(self) -> None:
        self.modules: dict[str, tuple[str, str]] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        return importlib.util.spec_from_loader(fullname, self) if fullname in self.modules else None

    def get_filename(self, fullname: str) -> str:
        return self.modules[fullname][0]

    def get_data(self, path: str) -> bytes:
        raise OSError(path)

    def get_code(self, fullname: str) -> Any:
        path, text = self.modules[fullname]
        return compile(text, path, "exec", dont_inherit=True)


_TEXTS = _Texts()


def _import(name: str, modules: Mapping[str, tuple[str, str]]) -> ModuleType:
    if modules and _TEXTS not in sys.meta_path:
        sys.meta_path.insert(0, _TEXTS)
    _TEXTS.modules.update(modules)
    for stale in modules:
        sys.modules.pop(stale, None)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        shown = modules[name][0] if name in modules else repr(name)
        raise InputError(f"cannot import {shown}: {explain(error)}") from error


@functools.cache
def _package_digest(package: str) -> str:
    module = importlib.import_module(package)
    folders = getattr(module, "__path__", ())
    files = sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    alone = getattr(module, "__file__", None) or ""
    if not files and not alone.endswith(".py"):  # It is compiled, or built into Python.
        return digest(package, Path(alone).read_bytes().hex() if alone else "")
    return digest([_read(path)[1] for path in files or [Path(alone)]])


@functools.cache
def _version(top: str) -> str:
    """Name a library's release. The harness has none: its files alone decide its results."""
    if top == _PACKAGE:
        return ""
    found = list(importlib.metadata.distributions(name=top)) or map(
        importlib.metadata.distribution, importlib.metadata.packages_distributions().get(top, ())
    )
    return next((f"{top} {release.version.partition('+')[0]}" for release in found), "")
