"""The statements of the user's modules that some names lead to, found by reading the modules' text."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from clrl.common.imports import named_module
from clrl.runs.storage.checksums import checksum

_LIBRARIES = {"clrl", "torch", "numpy", "gymnasium", "mujoco", "ale_py", "stable_baselines3", "__main__"}
_REGISTRATION = re.compile(r"(?:\w+\.)*register\w*\((?:id=|name=)?'(?:[\w.-]+/)?(\w+)")
_PLAIN_DECORATOR = re.compile(r"dataclass|cache|torch\.")
# Code that uses these can reach a definition without naming it.
_REFLECTION = {"globals", "getattr", "__subclasses__", "__init_subclass__"}


def words_in(*texts: str) -> set[str]:
    return {word for text in texts for word in re.findall(r"\w+", text)}


@dataclass(frozen=True)
class Statement:
    name: str
    """What it defines or registers. One that does anything else has no name, and counts wherever it is imported."""
    text: str
    """Without comments or docstrings, and in one layout."""
    imports: tuple[str, ...]
    literals: tuple[str, ...]


@dataclass(frozen=True)
class Module:
    name: str
    path: Path
    checksum: str
    statements: list[Statement]
    imports: list[str]
    """Those at its top level, which run whichever of its names are used."""


def reached(named: Collection[str], others: Iterable[str], words: set[str]) -> list[tuple[Module, Statement]]:
    """From some modules and the words that are asked of them. An installed package counts only if it is `named`."""
    packages, wanted, words = {name.partition(".")[0] for name in named}, {*named, *others}, {"", *words}
    modules: dict[str, Module | None] = {}
    while True:
        size = len(wanted), len(words)
        for parts in (name.split(".") for name in wanted):
            for name in {".".join(parts[: depth + 1]) for depth in range(len(parts))} - modules.keys():
                modules[name] = _read(name, parts[0] in packages)
        own = [module for _, module in sorted(modules.items()) if module]
        found = [(m, each) for m in own for each in m.statements if each.name in words or words & _REFLECTION]
        wanted.update(*(module.imports for module in own), *(each.imports for _, each in found))
        words |= words_in(*(each.text for _, each in found))
        if size == (len(wanted), len(words)):
            return found


_loaded: dict[str, tuple[object, Module]] = {}


def _read(name: str, is_named: bool) -> Module | None:
    """A loaded module goes on running as it was, so its text is read again only after a reload."""
    package = name.partition(".")[0]
    if package in _LIBRARIES or package in sys.stdlib_module_names or (path := _file_of(name)) is None:
        return None
    if not is_named and {"site-packages", "dist-packages"} & set(path.parts):
        return None
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or name not in _loaded or _loaded[name][0] is not spec:
        _loaded[name] = spec, _parse(name, path)
    return _loaded[name][1]


def _file_of(name: str) -> Path | None:
    """Nothing is imported, as it would be by asking for a submodule's spec."""
    package, *inner = name.split(".")
    if name in sys.modules:
        files = [getattr(sys.modules[name], "__file__", None)]
    else:
        spec = PathFinder.find_spec(package) if package else None
        places = getattr(sys.modules.get(package), "__path__", spec and spec.submodule_search_locations) or ()
        files = [f"{Path(place, *inner)}{end}" for place in places for end in (".py", "/__init__.py")]
        files += [spec.origin] if spec and not inner else []
    return next((Path(file) for file in files if file and Path(file).is_file()), None)


def _is_docstring(node: ast.stmt) -> bool:
    """Of a module, a class, a function or an attribute."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _parse(name: str, path: Path) -> Module:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        # A compiled extension.
        return Module(name, path, checksum(path), [Statement("", checksum(path), (), ())], [])
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [each for each in node.body if not _is_docstring(each)]
    package = name if path.stem == "__init__" else name.rpartition(".")[0]
    statements, imports = [], list[str]()
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports += _imports(node, package)
            for alias in node.names:
                bound = (alias.asname or alias.name).partition(".")[0].strip("*")
                statements.append(Statement(bound, f"{getattr(node, 'module', '')} {alias.name}", (), ()))
        elif not (text := ast.unparse(node)).startswith("if __name__ == '__main__'"):
            texts = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
            literals = tuple(each for each in texts if isinstance(each, str))
            named = [each.partition(":")[0] for each in literals if named_module(each)]
            statements.append(Statement(_defined(node, text), text, (*_imports(node, package), *named), literals))
    return Module(name, path, checksum(path), statements, imports)


def _defined(node: ast.stmt, text: str) -> str:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return node.name if all(_PLAIN_DECORATOR.search(ast.unparse(each)) for each in node.decorator_list) else ""
    if assigned := re.match(r"(\w+)(: [^=]+)? = [^=]*\Z", text):
        return "" if any(isinstance(each, ast.Call) for each in ast.walk(node)) else assigned[1]
    return registered[1] if (registered := _REGISTRATION.match(text)) else ""


def _imports(statement: ast.stmt, package: str) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)
