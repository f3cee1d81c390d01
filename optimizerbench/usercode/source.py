"""Turn `FILE.py:NAME`, `MODULE:NAME` or an object into a `Code` record, and back again.

A user's files are read once. That text is what is hashed, sent to workers and executed, so an
edit in the middle of a sweep cannot put new results under an old key.
"""

import contextlib
import dataclasses
import functools
import importlib
import importlib.machinery
import inspect
import sys
import traceback
import uuid
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from optimizerbench import resources
from optimizerbench.errors import InputError, unknown
from optimizerbench.records import Code, digest, format1
from optimizerbench.usercode import copies, imports, shipped, syntax
from optimizerbench.usercode.contents import Contents, without_docstring
from optimizerbench.usercode.libraries import PACKAGE, RESERVED, is_users, is_users_module, release

SHIPPED_PACKAGES = ("torch", "pytorch_optimizer", PACKAGE)
"""Those whose optimizers come with the benchmark."""
FILE_PREFIX = "_user_"
"""Starts the private module name of a file, so that it may be called `torch.py` or `my opt.py`."""
_described: dict[Hashable, Code] = {}


def describe(
    target: str, base: Path = Path(), names: Sequence[str] = (), use: Hashable = None
) -> Code:
    """Return the record of `FILE.py`, `FILE.py:NAME` or `MODULE:NAME`; paths start at `base`.

    Without a NAME, the key covers what `names` need. Each `use` has a copy of its own.
    """
    where, _, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if where.endswith(".py"):
        path = (base / Path(where).expanduser()).resolve()
        file = imports.read(path)
        module = f"{FILE_PREFIX}{digest(file[1])}"
        folder, given, place = path.parent, {module: file}, str(path)
        if name and imports.is_relative(file):
            folder, module = imports.place_in_package(path)
            given = {}
    elif _is_users_package(where.partition(".")[0], base):
        module, folder, given, place = where, base.resolve(), {}, where
    else:
        return _describe_installed(where, name)
    is_shipped = folder == resources.shipped("tasks") and not name
    origin = f"{module}:{name}".rstrip(":")
    draft = afresh(Code("", origin, modules=given, folder=str(folder), shipped=is_shipped))
    identity = place, name, folder, *names, use, *sys.path
    return _remembered(identity, functools.partial(_executed, draft, names))


def describe_live(value: Any) -> Code:
    """Return the record of a class or function that is in memory, as one in a notebook is."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    if not is_users_module(module) and getattr(sys.modules[module], name, None) is value:
        return describe(f"{module}:{name}")
    contents = Contents(value, is_users_module, without_docstring)
    for variable in contents.iterators:
        raise InputError(
            f"{name} reaches an iterator through `{variable}`, so each run would go on where the "
            "last one stopped; make the iterator in the optimizer's constructor"
        )
    # A worker that imported these would run what is on disk now, which may have been edited.
    for entered in contents.modules & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[entered])
    key, released = contents.digest, Contents(value, is_users_module).digest
    code = Code(
        key, f"{module}:{name}", live=value, shipped=False, fingerprint=key, released=released
    )
    copy = _remembered((key, *sys.path), lambda: afresh(code)).copy
    return dataclasses.replace(code, copy=copy)


def afresh(code: Code) -> Code:
    """Return a record of the same text, which is executed anew when it is loaded."""
    return dataclasses.replace(code, copy=uuid.uuid4().hex)


def forget(tasks: bool = True) -> None:
    """Have a user's code executed anew when it is next described, whatever it was seen to read."""
    for identity, code in list(_described.items()):
        if not code.shipped and (tasks or ":" in code.origin):
            copies.drop(_described.pop(identity))


def load(code: Code) -> Any:
    """Return the object that a record stands for."""
    if code.live is not None:
        return code.live
    name, _, attribute = code.origin.partition(":")
    copy = copies.of(code) if code.copy else None
    try:
        module = copy.once(copy.module, name) if copy else importlib.import_module(name)
    except (Exception, SystemExit) as error:
        shown = code.modules[name][0] if name in code.modules else repr(name)
        raise InputError(f"cannot import {shown}: {explain(error)}") from error
    if attribute and not hasattr(module, attribute):
        raise unknown(f"name in {module.__file__}:", attribute, _public(module))
    return getattr(module, attribute) if attribute else module


def running(code: Code) -> contextlib.AbstractContextManager[None]:
    """Call a user's code inside this, so that it finds its modules and its inputs are seen."""
    return copies.of(code).running() if code.copy else contextlib.nullcontext()


def watched(code: Code, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function of a user's that is `running` whenever it is called."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        with running(code):
            return function(*arguments, **keywords)

    return function if code.shipped else call


def once(code: Code, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function once for as long as this copy of the code is in use."""
    return copies.of(code).once(function, *arguments)


def inputs_of(code: Code) -> dict[str, str]:
    """Return all that the code has read in this process, but for the modules in its record."""
    if code.shipped or not code.copy:
        return {}
    inputs = copies.of(code).inputs
    own = {inputs.file(path) for path, _ in code.modules.values()}
    return {name: found for name, found in inputs.report().items() if name not in own}


def undo_of(code: Code, functions: Any = None) -> Callable[[], list[str]]:
    """Return a function that puts back all that a user's code can reach, and names what changed.

    The reach of an installed optimizer ends at its package. That of a task is its `functions`'.
    """
    top = code.origin.replace(":", ".").partition(".")[0]
    if top in SHIPPED_PACKAGES and code.live is None:
        return lambda: []

    def enters(module: str) -> bool:
        return is_users_module(module) or (code.live is None and module.partition(".")[0] == top)

    def undo() -> list[str]:
        iterators = [name for contents in kept for name in contents.iterators]
        if iterators:
            renew(code)
        return [name for contents in kept for name in contents.restore()] + iterators

    kept = [Contents(functions or load(code), enters)]
    kept += [copies.of(code).late] if code.copy else []
    return undo


def renew(code: Code) -> None:
    """Have the same text executed again when it is next loaded."""
    if code.copy:
        copies.of(code).renew()


@contextlib.contextmanager
def undoing(code: Code) -> Iterator[None]:
    """Let code run, and undo what it writes to its classes, modules and closures meanwhile."""
    undo = undo_of(code)
    try:
        with running(code):
            yield
    finally:
        undo()


def explain(error: BaseException) -> str:
    """Return an exception in one line, with the last place in a user's file that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    # A bare `assert` says nothing, and its own line says the most.
    text = str(error) or (frames[-1].line if frames else "")
    return f"{type(error).__name__}: {text}{raised_at(error)}"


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


def _public(module: ModuleType) -> list[str]:
    return [name for name in vars(module) if not name.startswith("_")]


def _is_users_package(top: str, base: Path) -> bool:
    if not top or top in RESERVED:
        return False
    spec = importlib.machinery.PathFinder.find_spec(top, [str(base.resolve()), *sys.path])
    spec = spec or next(filter(None, (f.find_spec(top, None) for f in sys.meta_path)), None)
    return bool(spec and is_users(file := imports.file_of(spec)) and file.endswith(".py"))


def _describe_installed(where: str, name: str) -> Code:
    target, top = f"{where}:{name}", where.partition(".")[0]
    key = shipped.installed(where, load(Code(target, target)), name)
    return Code(key, target, release(top), shipped=top in SHIPPED_PACKAGES, fingerprint=key)


def _remembered(identity: Hashable, make: Callable[[], Code]) -> Code:
    """Keep a copy, and with it every cache of its results, until anything that it read changes."""
    if code := _described.get(identity):
        texts = [file for file in code.modules.values() if file[1]]
        same = all(Path(path).is_file() and imports.read(path)[1] == text for path, text in texts)
        if same and not copies.of(code).inputs.changed():
            return code
        copies.drop(code)
    _described[identity] = make()
    return _described[identity]


def _executed(draft: Code, names: Sequence[str]) -> Code:
    """Execute the code, and know it by the modules that it imported and the inputs that it read."""
    imports.named_in(draft.modules)  # A syntax error is named as such.
    load(draft)
    copy = copies.of(draft)
    copy.files = imports.followed(copy.files | copy.found, copy.search)
    code = dataclasses.replace(draft, modules=copy.files)
    fingerprint = _fingerprint(code, names)
    if code.shipped:
        return dataclasses.replace(code, digest=shipped.key_of(fingerprint))
    if ":" in code.origin:  # Any release of torch computes the same loss, so a task outlives one.
        copy.inputs.read("library torch")
    inputs = inputs_of(code)
    key = digest(fingerprint, sorted(inputs.items()))
    return dataclasses.replace(
        code, digest=key, fingerprint=fingerprint, inputs=inputs, released=_released(code)
    )


def _fingerprint(code: Code, names: Sequence[str]) -> str:
    main, _, name = code.origin.partition(":")
    names = [name] if name else names
    texts = {_lasting(module): text for module, (_, text) in code.modules.items()}
    named = imports.named_in(code.modules)
    lines = [f"{module}." for module in (*named, _lasting(main))]
    # What is used of a module that no import line names cannot be told.
    whole = [module for module in texts if not any(n.startswith(f"{module}.") for n in lines)]
    parts = [syntax.fingerprint(texts, names, whole if names else texts)]
    if any(module.startswith(shipped.OPTIM) for module in named):
        parts += shipped.own_optimizers(syntax.mentioned(texts, names))
    return digest(parts, _lasting(main), name)


def _lasting(module: str) -> str:
    return "" if module.startswith(FILE_PREFIX) else module


def _released(code: Code) -> str:
    """Return the digest that format 1 gave a user's code. It went by import lines alone."""
    module, _, name = code.origin.partition(":")
    search = [code.folder, *sys.path]
    if module.startswith(FILE_PREFIX):
        module, files = "", imports.followed({"": code.modules[module]}, search)
    elif not (files := imports.followed({}, search, [module])):  # It took it for a library.
        return shipped.in_library(copies.of(code).module(module.partition(".")[0]), name)
    named = imports.named_in(files)
    tops = {each.partition(".")[0] for each in named} - {*files, *sys.stdlib_module_names}
    releases = [release(top) for top in sorted(tops if name else tops - {"torch"})]
    texts = {each: text for each, (_, text) in files.items()}
    uses_optim = any(each.startswith(shipped.OPTIM) for each in named)
    return format1.users_code(texts, module, name, [*filter(None, releases)], uses_optim)
