"""Writes the page: one file, with no script and nothing to fetch."""

import html
from collections.abc import Iterator
from importlib import resources
from typing import Any

from . import cells, markup, words
from .chart import chart, sparkline
from .growth import TOO_SHORT, Growing
from .ledger import Failures, Ledger, Place, Pool
from .markup import faint, size, table, text
from .table import OWN
from .tally import Grouping, Holding, holdings

# These limits, with those on tables and texts, keep the page of any trace under 5 MB.
_PLACES_LISTED = 200
_PLACES_BYTES = 2_000_000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_HEADS = {"tag": "Tag", "source": "Source", "size": "Block size", "pool": "Pool"}


def ordered(ledger: Ledger) -> list[Place]:
    """GPUs in order, each with its own memory first, and then the host."""

    def rank(place: Place) -> tuple[bool, int, str]:
        device = place.device or 0
        return device < 0, device, place.memory

    return sorted(ledger.places.values(), key=rank)


def when(ledger: Ledger, line: int, time: int) -> str:
    if not line:
        return "the start"
    position = f"{ledger.findings.unit} {line}"
    return f"{words.duration(time)}, {position}" if ledger.timed else position


def _pool(pool: Pool) -> str:
    return f"{text(pool.name)} {faint(f'#{pool.id}') if pool.id is not None else ''}"


def _key(field: str, key: Any) -> str:
    if field == "size":
        return f"{size(key)} {faint(f'({key:,} B)') if key >= 1024 else ''}"
    return _pool(key) if field == "pool" else text(key) if key else faint(f"no {field}")


def _grouping(field: str, grouping: Grouping, total: int) -> str:
    groups = [(_key(field, group.key), group) for group in grouping.largest]
    if grouping.rest.key:
        groups.append((faint(words.counted(grouping.rest.key, f"other {field}")), grouping.rest))
    rows = []
    for name, group in groups:
        share = group.bytes / max(total, 1)
        bar = f'<span class="bar"><i style="width:{share:.1%}"></i></span>'
        percent = f"{share:.0%}" if share >= 0.01 else "&lt;1%"
        rows.append((name, f"{group.blocks:,}", size(group.bytes), percent + bar))
    return table(f"by-{field}", (_HEADS[field], "#Blocks", "#Bytes", "#Share"), rows)


def _growing(ledger: Ledger, grown: Growing) -> str:
    if grown.too_short:
        return f'<section id="too-short"><p>{TOO_SHORT}</p></section>\n'
    if not grown.by_field:
        return ""
    end = ledger.exit[0] if ledger.exit else ledger.last_line
    parts = []
    for field, (largest, count) in grown.by_field.items():
        rows = []
        for growth in largest:
            name, levels = _key(field, growth.key), growth.levels
            if len(ledger.places) > 1:
                name += f" {faint(growth.place.name)}"
            left, blocks = growth.held_at(end)
            trend = sparkline(growth.lines, levels, end)
            rows.append((name, trend, size(max(levels)), size(left), f"{blocks:,}"))
        heads = _HEADS[field], "Over the run", "#Peak", f"#{ledger.ending.title}", "#Blocks"
        parts.append(table(f"growing-{field}", heads, rows))
        if count > len(rows):
            parts.append(f"<p>{faint(f'{count - len(rows):,} more grew by less.')}</p>")
    if "source" not in grown.by_field and ledger.format == OWN.name:
        hint = "With CUPOOL_SOURCE_LINES=1, a trace of Python or C# names the lines that allocate."
        parts.append(f"<p>{faint(hint)}</p>")
    return f'<section id="growing"><h2>What keeps growing</h2>{"".join(parts)}</section>\n'


def _holding(ledger: Ledger, held: Holding) -> str:
    parts = []
    for field, grouping in held.by.items():
        if field == "size" or any(group.key for group in grouping.largest):
            parts.append(_grouping(field, grouping, held.bytes))
    rows = [
        (when(ledger, line, time), text(cells.text(tag)), text(cells.text(source)), size(count))
        for count, tag, source, _, line, time, _ in held.largest
    ]
    blocks = table("blocks", ("Allocated at", "Tag", "Source", "#Bytes"), rows)
    return f"{''.join(parts)}<details><summary>The largest blocks</summary>{blocks}</details>"


def _caption(ledger: Ledger, place: Place) -> str:
    keys = ['<span class="key live">Live</span>']
    if place.reserved_series.values:
        keys.append('<span class="key reserved">Reserved</span>')
    if place.refusals.values:
        keys.append('<span class="key failed">Failed allocation</span>')
    if ledger.exit:
        keys.append('<span class="key exit">Exit begins</span>')
    notes = []
    if not ledger.timed:
        unit = ledger.findings.unit
        notes.append(f"The file has no usable times, so the axis is its {unit}s, in order.")
    if not place.reserved_series.values:
        notes.append("The file has no reserved bytes for this memory.")
    elif silent := sum(pool.reserved is None for pool in place.pools):
        notes.append(f"Reserved bytes leave out {words.counted(silent, 'pool')} that gave none.")
    return f"<figcaption>{''.join(keys)}{faint(' '.join(notes))}</figcaption>"


def _place(ledger: Ledger, place: Place, number: int) -> str:
    halves = []
    peak_at = f", at {when(ledger, place.peak_line, place.peak_time)}"
    ending = ledger.ending
    left_at = f", {ending.moment}"
    if ledger.exit and place.live:
        left_at += f"; {size(place.live)} never freed"
    for name, title, suffix, empty, held in zip(
        ("at-peak", ending.title.lower().replace(" ", "-")),
        ("Live at the peak", ending.title),
        (peak_at, left_at),
        ("Nothing was allocated.", ending.nothing),
        holdings(place),
        strict=True,
    ):
        body = f"<p>{empty}</p>"
        if held.blocks:
            body = f"<p>{size(held.bytes)} in {words.counted(held.blocks, 'block')}{suffix}</p>"
            body += _holding(ledger, held)
        halves.append(f'<div class="{name}"><h3>{title}</h3>{body}</div>')
    return (
        f'<section class="place" id="place-{number}"><h2>{place.name}</h2>'
        f"<figure>{chart(ledger, place)}{_caption(ledger, place)}</figure>"
        f'<div class="halves">{"".join(halves)}</div></section>\n'
    )


def _places(ledger: Ledger) -> tuple[str, str]:
    """The overview, and the places' own sections."""
    places = ordered(ledger)
    if not places:
        return "<section><p>The trace has no allocations.</p></section>", ""
    sections: dict[Place, str] = {}
    listed = sorted(enumerate(places), key=lambda each: -each[1].peak)[:_PLACES_LISTED]
    room = _PLACES_BYTES
    for number, place in listed:
        if room > 0:
            sections[place] = _place(ledger, place, number)
            room -= len(sections[place].encode())
    rows = []
    for number, place in sorted(listed):
        reserved, failed = place.reserved_series.values, len(place.refusals.values)
        rows.append(
            (
                f'<a href="#place-{number}">{place.name}</a>' if place in sections else place.name,
                size(place.peak),
                size(max(reserved)) if reserved else faint("unknown"),
                size(place.left_bytes),
                f"{place.allocations:,}",
                f'<a class="bad" href="#failed-allocations">{failed:,}</a>' if failed else "0",
            )
        )
    left = f"#{ledger.ending.title}"
    heads = "Place", "#Peak live", "#Peak reserved", left, "#Allocations", "#Failed"
    overview = table("overview", heads, rows)
    if len(sections) < len(places):
        overview += f"<p>Of {len(places):,} places, the {len(sections)} largest have a chart.</p>"
    return f"<section>{overview}</section>", "".join(sections.get(place, "") for place in places)


def _failure_items(ledger: Ledger, failures: Failures) -> Iterator[str]:
    shown = [*failures.first, *failures.last]
    for i, failure in enumerate(shown):
        if i == len(failures.first) and (left := failures.count - sum(f.repeats for f in shown)):
            yield faint(f"{left:,} more, which are not listed")
        head = when(ledger, failure.line, failure.time)
        if failure.repeats > 1:
            head += f", and {words.counted(failure.repeats - 1, 'more time')}"
        if failure.bytes is not None:
            head = f"<b>{size(failure.bytes)}</b> at {head}"
        if pool := failure.pool:
            if pool.place.device is not None:
                head += f" · {pool.place.name} · pool {_pool(pool)}"
            head += f" · {size(failure.live)} live"
            head += f", {size(failure.reserved)} reserved" if failure.reserved else ""
        for field, cell in (("tag", failure.tag), ("source", failure.source)):
            head += f" · {field} {text(cells.text(cell))}" if cell else ""
        message = cells.text(failure.message)
        yield head + (f'<p class="message">{text(message, 1000)}</p>' if message else "")


def _failures(ledger: Ledger, failures: Failures, noun: str) -> str:
    if not failures.count:
        return ""
    items = [f"<li>{item}</li>\n" for item in _failure_items(ledger, failures)]
    # The last one is usually what ended the run, so it stays in view.
    if len(items) > 4:
        folded = f"<details><summary>Those in between</summary><ul>{''.join(items[2:-1])}</ul>"
        items[2:-1] = [f"<li>{folded}</details></li>"]
    return (
        f'<section class="failures" id="{noun.replace(" ", "-")}s">'
        f"<h2>{words.counted(failures.count, noun)}</h2><ul>{''.join(items)}</ul></section>\n"
    )


def _findings(ledger: Ledger) -> str:
    unit, row = ledger.findings.unit, ledger.findings.row
    parts = [f"<p>{text(note, 1000)}</p>" for note in ledger.findings.notes]
    for fate, problems in ledger.findings.kinds():
        items = [f"{unit.title()} {at}: {text(reason, 200)}" for at, reason in problems.described]
        if further := problems.further_lines():
            items.append(f"Also {unit}s {further}")
        parts.append(
            f"<details{' open' * (problems.count <= 5)}>"
            f"<summary>{words.counted(problems.count, row)} {fate}</summary>"
            f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul></details>"
        )
    if not parts:
        return ""
    return f'<section id="problems"><h2>Problems in the file</h2>{"".join(parts)}</section>\n'


def page(ledger: Ledger, grown: Growing, name: str) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    facts = [text(name), ledger.format, words.counted(ledger.rows, ledger.findings.row)]
    if ledger.timed:
        facts.append(words.duration(ledger.last_time))
    overview, places = _places(ledger)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{html.escape(markup.printable(name))} - cupool report</title>
<style>
{style}</style>
</head>
<body>
<header><h1>Where the memory went</h1><p>{" · ".join(facts)}</p></header>
{_findings(ledger)}{_growing(ledger, grown)}{overview}
{_failures(ledger, ledger.failed_allocations, "failed allocation")}{places}
{_failures(ledger, ledger.failed_calls, "other failed call")}</body>
</html>
"""
