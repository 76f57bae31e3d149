"""Reads what a C file includes, defines and uses. It relies on the project's format, in which a
definition starts in the first column, and runs no preprocessor."""

import re
from collections.abc import Iterator

COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:\\\n|.)*)", re.M)
FUNCTION = re.compile(r"^(?=\w)([^;{}=]*?)\b(\w+)\((?:[^;{}()]|\([^;{}()]*\))*\)\s*\{", re.M)
VARIABLE = re.compile(r"^(?!typedef|extern)(\w[^;{}=\n]*?[ *])(\w+)(?:\[[^\]\n]*\])*\s*[=;]", re.M)
NAME = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")


def blank(match: re.Match[str]) -> str:
    """Keeps the line breaks, so that line numbers stay right."""
    return re.sub(r"[^\n]", " ", match[0])


class CSource:
    def __init__(self, text: str) -> None:
        self.text = COMMENT_OR_LITERAL.sub(lambda m: blank(m) if m[0][0] == "/" else m[0], text)
        self.code = COMMENT_OR_LITERAL.sub(blank, text)
        self.statements = DIRECTIVE.sub(blank, self.code)

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def includes(self) -> Iterator[tuple[int, str]]:
        """Each line and name, with its quotes or angle brackets."""
        for match in DIRECTIVE.finditer(self.text):
            if match[1] == "include":
                yield self.line_at(match.start()), match[2].strip()

    def conditions(self) -> Iterator[tuple[int, str]]:
        """Each line and macro that an #if or one of its relatives tests."""
        for match in DIRECTIVE.finditer(self.code):
            if match[1].startswith(("if", "elif")):
                for name in NAME.findall(match[2]):
                    if name != "defined":
                        yield self.line_at(match.start()), name

    def definitions(self) -> dict[str, bool]:
        """Its functions and variables, and whether other files can link to each."""
        found = FUNCTION.findall(self.statements) + VARIABLE.findall(self.statements)
        return {
            name: "static" not in before.split()
            for before, name in found
            if before.strip() not in ("", "struct", "union", "enum")
        }

    def uses(self) -> Iterator[tuple[int, str]]:
        """Each line and name in a function's body, an initializer or a macro."""
        spans = [m.span(2) for m in DIRECTIVE.finditer(self.code) if m[1] == "define"]
        bodies = re.compile(r"\)\s*\{.*?^\}|=[^;]*;", re.S | re.M)
        spans += [m.span() for m in bodies.finditer(self.statements)]
        for start, end in spans:
            for match in NAME.finditer(self.code, start, end):
                yield self.line_at(match.start()), match[0]
