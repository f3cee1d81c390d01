"""Hash the statements that some names depend on, by their syntax and not by their text.

Comments, docstrings and layout do not count, nor do definitions that nothing leads to. Names are
matched without regard to scope, which can only keep too much.
"""

import ast
import functools
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from optimizerbench.records import digest

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_HARMLESS_DECORATORS = {
    "abstractmethod", "cache", "cached_property", "classmethod", "compile", "contextmanager",
    "dataclass", "enable_grad", "inference_mode", "lru_cache", "no_grad", "override", "property",
    "script", "setter", "staticmethod",
}  # fmt: skip
_LOOKUP_FUNCTIONS = {"eval", "exec", "globals", "locals"}
_LOOKUP_WORDS = {"__init_subclass__", "__subclasses__", "attrgetter", "getmembers", "metaclass"}


class _Statement(NamedTuple):
    digest: str
    defines: frozenset[str]
    """Empty if it may do more than bind these names. Then it always counts."""
    mentions: frozenset[str]
    looks_up: bool
    """It may reach a definition without naming it."""


def fingerprint(texts: Mapping[str, str], names: Iterable[str], whole: Container[str] = ()) -> str:
    """Hash what `names` need of these modules, and all of the modules in `whole`."""
    return digest([(module, s.digest) for module, s in _needed(texts, names, whole)])


def mentioned(texts: Mapping[str, str], names: Iterable[str]) -> set[str]:
    """Return every name in the statements that `names` need."""
    return set().union(*(statement.mentions for _, statement in _needed(texts, names, ())))


def _needed(
    texts: Mapping[str, str], names: Iterable[str], whole: Container[str]
) -> list[tuple[str, _Statement]]:
    every = [(module, s) for module in sorted(texts) for s in _statements(texts[module])]
    wanted = {*names, "__getattr__"}
    while True:
        kept = [(m, s) for m, s in every if m in whole or not s.defines or s.defines & wanted]
        if any(statement.looks_up for _, statement in kept):
            return every
        more = set().union(*(statement.mentions for _, statement in kept))
        if more <= wanted:
            return kept
        wanted |= more


@functools.lru_cache(maxsize=256)
def _statements(text: str) -> tuple[_Statement, ...]:
    nodes = [part for node in _meant(ast.parse(text).body) for part in _parts(node)]
    return tuple(map(_statement, nodes))


def _parts(node: ast.stmt) -> list[ast.stmt]:
    """Give each imported name a statement of its own, and drop what only a script runs."""
    match node:
        case ast.Import(names):
            return [ast.Import([alias]) for alias in names]
        case ast.ImportFrom(module, names, level):
            return [ast.ImportFrom(module, [alias], level) for alias in names]
        case ast.If(test, _, []) if ast.unparse(test) == "__name__ == '__main__'":
            return []
    return [node]


def _statement(top: ast.stmt) -> _Statement:
    """Spell a tree out. `ast.dump` would differ between releases of Python."""
    spelt: list[Any] = []
    mentions, looks_up, waiting = set[str](), False, [top]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, ast.AST):
            spelt.append(ascii(node))
            continue
        mentions.update(_mentions(node))
        looks_up = looks_up or _looks_up(node)
        spelt.append(type(node).__name__)
        for field, value in ast.iter_fields(node):
            values = _meant(value) if isinstance(value, list) else [value] * (value is not None)
            if isinstance(node, ast.JoinedStr):
                values = [part for part in values if getattr(part, "value", None) != ""]
            if values and field != "kind":
                spelt.append((field, len(values)))
                waiting += values
    defines = frozenset(() if _acts(top) else _defines(top))
    return _Statement(
        digest(spelt), defines, frozenset(mentions), looks_up or bool(mentions & _LOOKUP_WORDS)
    )


def _meant(nodes: list[Any]) -> list[Any]:
    """Leave out docstrings, `...` and `pass`."""
    return [
        node
        for node in nodes
        if not isinstance(node, ast.Pass)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


def _mentions(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.alias(name) | ast.FunctionDef(name):
            return [name]
        case ast.keyword("metaclass"):
            return ["metaclass"]
        case ast.Constant(str(text)) if " " not in text:
            return re.findall(r"\w+", text)
    return []


def _looks_up(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(), *_]):
            return False
        case ast.Call(ast.Name("getattr" | "vars"), [owner, *_]) | ast.Attribute(owner, "__dict__"):
            return getattr(owner, "id", "") != "self"
        case ast.Call(ast.Name(name)):
            return name in _LOOKUP_FUNCTIONS or name == "vars"
    return False


def _defines(node: ast.stmt) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.Import([alias]) | ast.ImportFrom(_, [alias]) if alias.name != "*":
            if getattr(node, "module", "") != "__future__":
                yield alias.asname or alias.name.partition(".")[0]
        case ast.Assign() | ast.AnnAssign():
            stored = (name for name in ast.walk(node) if isinstance(name, ast.Name))
            yield from (name.id for name in stored if isinstance(name.ctx, ast.Store))


def _acts(node: ast.AST) -> bool:
    """Tell whether executing a statement may call something, or change an object."""
    for decorator in getattr(node, "decorator_list", ()):
        name = ast.unparse(getattr(decorator, "func", decorator)).rpartition(".")[2]
        if name not in _HARMLESS_DECORATORS:
            return True
    if isinstance(node, (*_FUNCTIONS, ast.Lambda)):
        return _acts(node.args)
    if isinstance(node, ast.ClassDef):
        return any(map(_acts, [*node.bases, *node.keywords, *node.body]))
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return True
    return isinstance(node, ast.Call | ast.AugAssign) or any(map(_acts, ast.iter_child_nodes(node)))
