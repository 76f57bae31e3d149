"""Draws the README's chart from the first table of docs/performance.md. --check only compares."""

import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLOURS = {"driver pool": "#8c959f", "PyTorch": "#d4771c", "cupool": "#1f883d"}
WIDTH, LEFT, LONGEST, ROW, GAP, TOP = 720, 210, 440, 20, 14, 44


def read_times() -> dict[str, dict[str, int]]:
    """Nanoseconds a pair, by trace and allocator."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = page[page.index("| trace |") :].split("\n\n")[0]
    times: dict[str, dict[str, int]] = {}
    for row in table.splitlines()[2:]:
        trace, allocator, warm = (cell.strip() for cell in row.split("|")[1:4])
        if allocator in COLOURS:
            times.setdefault(trace, {})[allocator] = int(warm)
    return times


def draw(times: dict[str, dict[str, int]]) -> str:
    scale = LONGEST / max(max(each.values()) for each in times.values())
    height = TOP + sum(ROW * len(each) + GAP for each in times.values())
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        '<text x="12" y="26" font-size="15" font-weight="bold">'
        "Nanoseconds to allocate and free one block, replaying PyTorch jobs</text>",
    ]
    y = TOP
    for trace, each in times.items():
        lines += [f'<text x="12" y="{y + 13}" font-weight="bold">{trace}</text>']
        for allocator, time in each.items():
            length = round(time * scale)
            lines += [
                f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{allocator}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="{ROW - 3}" '
                f'fill="{COLOURS[allocator]}"/>',
                f'<text x="{LEFT + length + 6}" y="{y + 13}">{time:,}</text>',
            ]
            y += ROW
        y += GAP
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    chart, path = draw(read_times()), DOCS / "allocation.svg"
    if sys.argv[1:] != ["--check"]:
        path.write_text(chart, encoding="utf-8")
    elif path.read_text(encoding="utf-8") != chart:
        sys.exit("docs/allocation.svg is out of date; run ./dev generate")
