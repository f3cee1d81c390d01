"""A private copy of a user's code in this process, with the modules that it imports.

Each copy executes its modules itself, from their text. So two files may each have a `helper`, an
edit is never hidden by Python's caches, and all that a copy reads is seen, however late.
"""

import builtins
import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from optimizerbench.records import Code
from optimizerbench.usercode import imports, inputs, watch
from optimizerbench.usercode.contents import Contents
from optimizerbench.usercode.libraries import RESERVED, is_users, is_users_module

_IMPORTERS = ("importlib", "importlib._bootstrap", "pkgutil")
_bootstrap: Any = importlib.import_module("importlib._bootstrap")
_import, _import_module = builtins.__import__, _bootstrap._gcd_import
_copies: dict[str, "Copy"] = {}
_first_seen = weakref.WeakKeyDictionary[ModuleType, str | None]()


def of(code: Code) -> "Copy":
    if code.copy not in _copies:
        if not code.shipped:
            importlib.invalidate_caches()  # Files may have come, and the working directory moved.
        _copies[code.copy] = Copy(code)
    return _copies[code.copy]


def drop(code: Code) -> None:
    _copies.pop(code.copy, None)


class Copy:
    def __init__(self, code: Code) -> None:
        self.files = dict(code.modules)
        """The modules that are not looked for on disk."""
        self.found: imports.Files = {}
        """The modules that it found on disk."""
        self.inputs = inputs.Inputs(code.folder)
        self.search = [code.folder, *sys.path] if code.live is None else sys.path
        self._code, self._depth = code, 0
        self._dtype = torch.get_default_dtype()
        self.renew()

    def renew(self) -> None:
        """Have its modules executed again, from the same text, when they are next used."""
        self.late = Contents(None, is_users_module)
        """The modules that were first imported inside a function, as they were then."""
        self._modules: dict[str, ModuleType] = {}
        self._answers: dict[tuple[Any, ...], Any] = {}

    def once(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function, or give the answer that it gave this copy before."""
        if (function, *arguments) not in self._answers:
            self._answers[function, *arguments] = function(*arguments)
        return self._answers[function, *arguments]

    def module(self, name: str) -> ModuleType:
        with self.running():
            self._claim(name.partition(".")[0])
            with self._nested():
                return importlib.import_module(name)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Let the copy's code run, with its own modules, `sys.path` and default dtype."""
        changes = [
            (sys, "path", self.search),
            (sys, "dont_write_bytecode", True),
            (builtins, "__import__", self._import),
            (_bootstrap, "_gcd_import", self._import_module),
            *(() if self._code.shipped else watch.stand_ins()),
        ]
        before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
        for change in changes:
            setattr(*change)
        sys.meta_path.insert(0, self)
        watch.watched.append(self.inputs)
        usual = _with_default_dtype(self._dtype)
        try:
            yield
        finally:
            self.search, self._dtype = sys.path, _with_default_dtype(usual)
            watch.watched.pop()
            sys.meta_path.remove(self)
            for change in before:
                setattr(*change)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """As the first finder: give a user's module to `_Loader`, and any other as it is found."""
        if name in RESERVED:
            search = [folder for folder in sys.path if folder != self._code.folder]
            return importlib.machinery.PathFinder.find_spec(name, search)
        if name.partition(".")[0] in RESERVED:
            return None
        if name not in self.files:
            finders = [finder for finder in sys.meta_path if not isinstance(finder, Copy)]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
            file = imports.file_of(spec) if spec else ""
            if not (spec and file and is_users(file)):
                return spec
            self.inputs.read(self.inputs.file(file))
            if not file.endswith(".py") or len(spec.submodule_search_locations or ()) > 1:
                return spec
            self.found[name] = imports.text_of(spec)
        file, text = self.files.get(name) or self.found[name]
        loader = _Loader(name, file, text, self._modules)
        return importlib.util.spec_from_file_location(name, file, loader=loader)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = str((globals or {}).get("__package__") if level else name).partition(".")[0]
        if top in RESERVED or not watch.called_by_user(_IMPORTERS):
            return _import(name, globals, locals, fromlist, level)
        with self._importing(top):
            return _import(name, globals, locals, fromlist, level)

    def _import_module(self, name: str, package: str | None = None, level: int = 0) -> ModuleType:
        top = str(package if level else name).partition(".")[0]
        if top in RESERVED or not watch.called_by_user(_IMPORTERS):
            return _import_module(name, package, level)
        with self._importing(top):
            return _import_module(name, package, level)

    @contextlib.contextmanager
    def _importing(self, top: str) -> Iterator[None]:
        known = set(self._modules)
        self._claim(top)
        with self._nested():
            yield
        for name in () if self._depth else self._modules.keys() - known:
            self.late.add_module(self._modules[name])
        if not self._code.shipped and not is_users_module(top):
            self.inputs.read(f"library {top}")

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        """Count the imports that are under way."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _claim(self, top: str) -> None:
        """Put this copy's own modules of a package in the place of any others."""
        held = sys.modules.get(top)
        if held and (held is self._modules.get(top) or (top not in self.files and _is_kept(top))):
            return
        others = {n: m for n, m in list(sys.modules.items()) if n.partition(".")[0] == top}
        if self._code.live is not None and held and self._shares(others):
            self._modules |= others
            return
        for name in others:
            del sys.modules[name]
        sys.modules.update({n: m for n, m in self._modules.items() if n.partition(".")[0] == top})

    def _shares(self, modules: dict[str, ModuleType]) -> bool:
        """A class in memory uses the modules that its program imported, until one is edited."""
        for module in modules.values():
            if isinstance(getattr(module, "__loader__", None), _Loader):
                return False
            if file := getattr(module, "__file__", None):
                self.inputs.read(name := self.inputs.file(file))
                present = inputs.now(name, self._code.folder)
                if _first_seen.setdefault(module, present) != present:
                    return False
        return True


def _with_default_dtype(dtype: torch.dtype) -> torch.dtype:
    """Set the default dtype, and return the one before."""
    if (before := torch.get_default_dtype()) != dtype:
        torch.set_default_dtype(dtype)
    return before


def _is_kept(top: str) -> bool:
    """Tell whether a module that is imported is a library's, or was made in memory."""
    return top == "__main__" or not is_users_module(top) or not sys.modules[top].__spec__


class _Loader(importlib.machinery.SourceFileLoader):
    """Executes a module's text, and notes the module in `modules` if that succeeds."""

    def __init__(self, name: str, path: str, text: str, modules: dict[str, ModuleType]) -> None:
        super().__init__(name, path)
        self._text, self._modules = text, modules

    def get_code(self, fullname: str | None) -> Any:
        return compile(self._text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        self._modules[self.name] = module
        try:
            super().exec_module(module)
        except BaseException:
            del self._modules[self.name]
            raise
