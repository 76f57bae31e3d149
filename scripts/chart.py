"""Draws the README's chart from two tables of docs/performance.md. --check only compares."""

import sys
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
# In the order of the chart's rows.
COLOURS = {
    "driver pool": "#8c959f",
    "PyTorch": "#e8a765",
    "PyTorch, expandable_segments": "#bc5a00",
    "cupool": "#6fc289",
    "cupool, expandable": "#116329",
}
# In pixels. TIME and MEMORY are where the bars of the two panels start.
WIDTH, TOP, ROW, GAP = 880, 78, 18, 12
TIME, MEMORY, LONGEST = 340, 620, 205


@dataclass
class Result:
    """One allocator on one trace."""

    nanoseconds: int | None  # for an allocation and its free, if the table has it
    percent_over: float  # reserved beyond what was requested


def read_table(page: str, column: str) -> list[dict[str, str]]:
    """The rows of the first table of traces that has this column, each by its headings."""
    for paragraph in page.split("\n\n"):
        rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in paragraph.splitlines()]
        if rows and rows[0][:1] == ["trace"] and column in rows[0]:
            return [dict(zip(rows[0], row, strict=True)) for row in rows[2:]]
    sys.exit(f'docs/performance.md has no table of traces with the column "{column}"')


def percent_over(ratio: str) -> float:
    return (float(ratio) - 1) * 100


def read_results() -> dict[str, dict[str, Result]]:
    """By trace and allocator."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    time, memory = "warm, ns a pair", "reserved / requested"
    results: dict[str, dict[str, Result]] = {}
    for row in read_table(page, "allocator"):
        if row["allocator"] in COLOURS:
            each = results.setdefault(row["trace"], {})
            each[row["allocator"]] = Result(int(row[time]), percent_over(row[memory]))
    for row in read_table(page, f"PyTorch: {memory}"):
        each = results.setdefault(row["trace"], {})
        each["cupool, expandable"] = Result(int(row[time]), percent_over(row[memory]))
        each["PyTorch, expandable_segments"] = Result(None, percent_over(row[f"PyTorch: {memory}"]))
    return results


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style and " "}{style}>{words}</text>'


def bar(x: int, y: int, share: float, colour: str, label: str) -> list[str]:
    length = round(share * LONGEST)
    return [
        f'<rect x="{x}" y="{y}" width="{length}" height="{ROW - 3}" fill="{colour}"/>',
        text(x + length + 6, y + 12, label),
    ]


def draw(results: dict[str, dict[str, Result]]) -> str:
    everyone = [result for each in results.values() for result in each.values()]
    slowest = max(result.nanoseconds or 0 for result in everyone)
    largest = max(result.percent_over for result in everyone)
    height = TOP + ROW * len(everyone) + GAP * len(results)
    bold, faint = 'font-weight="bold"', 'fill="#59636e"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        text(12, 26, "Replaying the allocations of PyTorch jobs", f'font-size="15" {bold}'),
        text(12, 46, "Shorter bars are better.", faint),
        text(TIME, TOP - 16, "Time to allocate and free a block, ns", bold),
        text(MEMORY, TOP - 16, "Memory reserved beyond the need", bold),
    ]
    y = TOP
    for trace, each in results.items():
        lines += [
            f'<path d="M12 {y - GAP // 2 - 1}H{WIDTH - 12}" stroke="#d1d9e0"/>',
            text(12, y + 12, trace, bold),
        ]
        for allocator in filter(each.__contains__, COLOURS):
            colour = COLOURS[allocator]
            time, over = each[allocator].nanoseconds, each[allocator].percent_over
            lines += [text(TIME - 8, y + 12, allocator, 'text-anchor="end"')]
            if time is None:
                lines += [text(TIME, y + 12, "not timed", faint)]
            else:
                lines += bar(TIME, y, time / slowest, colour, f"{time:,}")
            lines += bar(MEMORY, y, over / largest, colour, f"{over:.0f}%")
            y += ROW
        y += GAP
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    chart, path = draw(read_results()), DOCS / "allocation.svg"
    if sys.argv[1:] != ["--check"]:
        path.write_text(chart, encoding="utf-8")
    elif path.read_text(encoding="utf-8") != chart:
        sys.exit("docs/allocation.svg is out of date; run ./dev generate")
