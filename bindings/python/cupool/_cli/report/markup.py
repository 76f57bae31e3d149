"""The page's building blocks. Whatever came from the trace goes through text."""

import html
from collections.abc import Iterable

from . import words


def printable(raw: str) -> str:
    """Spells out what could reorder, hide or recolour the text around it, or cannot be encoded."""
    return "".join(
        each if each.isprintable() or each in "\xa0\u200c\u200d\u3000" else ascii(each)[1:-1]
        for each in raw
    )


def text(raw: str, most: int = 160) -> str:
    if len(raw) > most:
        raw = f"{raw[: most // 2]}…{raw[-most // 2 :]}"
    return f"<bdi>{html.escape(printable(raw))}</bdi>"


def faint(markup: str) -> str:
    return f'<span class="faint">{markup}</span>'


def size(count: int) -> str:
    return f'<data value="{count}" title="{count:,} bytes">{words.size(count)}</data>'


def table(name: str, heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A head that starts with # is over a column of numbers."""
    columns = [(' class="number"' * head.startswith("#"), head.lstrip("#")) for head in heads]
    top = "".join(f"<th{kind}>{head}</th>" for kind, head in columns)
    body = "".join(
        "<tr>"
        + "".join(f"<td{kind}>{cell}</td>" for (kind, _), cell in zip(columns, row, strict=True))
        + "</tr>\n"
        for row in rows
    )
    return (
        f'<div class="table"><table class="{name}">'
        f"<thead><tr>{top}</tr></thead><tbody>\n{body}</tbody></table></div>"
    )
