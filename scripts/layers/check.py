"""Checks that dependencies follow [tool.layers] in pyproject.toml. Run it in the project's root."""

import graphlib
import posixpath
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from c_source import CSource
from graph import Edge, find_include, imports, links

LIBRARY, PLATFORM_CODE = "src/", "src/os/"
PACKAGES = "bindings/python"
C_SUFFIXES = (".c", ".h", ".cpp", ".inc")


def is_within(path: str, place: str) -> bool:
    return path == place or path.startswith(f"{place}/")


class Layers:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.trees: list[str] = list(settings["order"])
        self.may_use: dict[str, list[str]] = settings["may_use"]
        self.ranks = {
            posixpath.normpath(f"{tree}/{name}"): (tree, rank)
            for tree, order in settings["order"].items()
            for rank, names in enumerate(order)
            for name in names.split()
        }

    def of(self, path: str) -> str | None:
        """A tree's own name is the layer of the files that lie directly in it."""
        for layer in sorted(self.ranks, key=len, reverse=True):
            if layer not in self.trees and is_within(path, layer):
                return layer
        folder = posixpath.dirname(path)
        return folder if folder in self.ranks else None

    def allows(self, source: str, target: str) -> bool:
        user, used = self.of(source), self.of(target)
        if user is None or user == used or is_within(target, "include"):
            return True
        if used and self.ranks[user][0] == self.ranks[used][0]:
            return self.ranks[user] < self.ranks[used]
        return any(is_within(target, place) for place in self.may_use.get(user, []))


def describe(edge: Edge) -> str:
    return f"{edge.source}:{edge.line}: {edge.verb} {edge.target}"


def cycles(edges: list[Edge]) -> Iterator[str]:
    """Of Python's imports. The C files of one folder may use each other."""
    graph: dict[str, dict[str, Edge]] = defaultdict(dict)
    for edge in edges:
        if edge.source.endswith(".py") and edge.source != edge.target:
            graph[edge.source].setdefault(edge.target, edge)
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            # Removing this cycle's edges lets the next round find another.
            steps = [graph[a].pop(b) for a, b in pairwise(reversed(error.args[1]))]
            yield "\n  ".join(["these files form a cycle:", *map(describe, steps)])


def platform_conditions(library: dict[str, CSource]) -> Iterator[str]:
    """Include guards and the build's switches begin with CUPOOL_, and may be tested anywhere."""
    for path, source in library.items():
        for line, name in source.conditions():
            if not path.startswith(PLATFORM_CODE) and not name.startswith("CUPOOL_"):
                yield f"{path}:{line}: tests {name}; only {PLATFORM_CODE} may ask for the platform"


def breaches(layers: Layers) -> Iterator[str]:
    texts = {
        path.as_posix(): path.read_text(encoding="utf-8")
        for tree in ["include", *layers.trees]
        for path in sorted(Path(tree).rglob("*"))
        if path.suffix in (*C_SUFFIXES, ".py")
    }
    sources = {path: CSource(text) for path, text in texts.items() if path.endswith(C_SUFFIXES)}
    library = {path: source for path, source in sources.items() if path.startswith(LIBRARY)}

    edges: list[Edge] = []
    for path, text in texts.items():
        if layers.of(path) is None and not is_within(path, "include"):
            yield f"{path}: lies in no layer; move it, or add its folder to pyproject.toml"
        if path.endswith(".py"):
            start = PACKAGES if is_within(path, PACKAGES) else posixpath.dirname(path)
            edges += imports(path, text, set(texts), start)
            continue
        for line, written in sources[path].includes():
            if target := find_include(path, written, sources):
                edges.append(Edge(path, line, "includes", target))
                spelling = f'"{target.removeprefix(LIBRARY)}"'
                if target in library and written != spelling:
                    yield f"{path}:{line}: write {written} as {spelling}"
    edges += links(library)

    allowed = []
    for edge in edges:
        if layers.allows(edge.source, edge.target):
            allowed.append(edge)
        else:
            yield f"{describe(edge)}, which is not below {layers.of(edge.source)}"
    yield from cycles(allowed)
    yield from platform_conditions(library)


def main() -> int:
    settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
    found = list(breaches(Layers(settings["tool"]["layers"])))
    for breach in found:
        print(breach, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
