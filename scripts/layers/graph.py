"""Finds which file depends on which. Paths are relative to the project's root."""

import ast
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from c_source import CSource


class Edge(NamedTuple):
    source: str
    line: int
    verb: str  # such as "includes", to stand between source and target in a message
    target: str


def find_include(source: str, written: str, files: Iterable[str]) -> str | None:
    """Returns None for a header of the system, or one that the build generates."""
    name, known = written[1:-1], set(files)
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(source), name))
    quoted = written.startswith('"')
    for path in [beside] * quoted + [f"include/{name}", f"src/{name}"]:
        if path in known:
            return path
    # The build may put any folder on the include path, so take the nearest file of that name.
    matches = sorted(path for path in known if quoted and path.endswith(f"/{name}"))
    return max(matches, key=lambda path: len(posixpath.commonpath([source, path])), default=None)


def links(program: dict[str, CSource]) -> Iterator[Edge]:
    """Joins each use of a function or a variable to the file that defines it.

    Includes alone would miss a call whose prototype lies in another file's header.
    """
    definitions = {path: source.definitions() for path, source in program.items()}
    homes = defaultdict(list)
    for path, names in definitions.items():
        for name, is_external in names.items():
            if is_external and path.endswith(".c"):
                homes[name].append(path)
    for path, source in program.items():
        seen = set(definitions[path])
        for line, name in source.uses():
            if name not in seen:
                seen.add(name)
                yield from (Edge(path, line, f"uses {name} of", home) for home in homes[name])


def run_time_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Walks a syntax tree, but for what only a type checker reads."""
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        children = node.orelse
    for child in children:
        yield from run_time_nodes(child)


def imports(source: str, text: str, files: set[str], folder: str) -> Iterator[Edge]:
    """Takes every import that can run, even in a function. Absolute ones start from folder."""

    def module(start: str, dotted: str) -> str | None:
        path = posixpath.normpath(posixpath.join(start, dotted.replace(".", "/")))
        return next((p for p in (f"{path}.py", f"{path}/__init__.py") if p in files), None)

    for node in run_time_nodes(ast.parse(text, source)):
        if isinstance(node, ast.Import):
            targets = {module(folder, alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            start = source + "/.." * node.level if node.level else folder
            parent = node.module or ""
            targets = {
                module(start, f"{parent}.{alias.name}".lstrip(".")) or module(start, parent)
                for alias in node.names
            }
        else:
            continue
        for target in sorted(filter(None, targets)):
            yield Edge(source, node.lineno, "imports", target)
