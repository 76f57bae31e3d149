"""Draws bytes over time as SVG: a chart for each place, and a sparkline for what keeps growing."""

import bisect
import math
from collections.abc import Iterator

from . import words
from .ledger import Ledger, Place, Series

_WIDTH, _HEIGHT = 1000, 220
_LEFT, _TOP, _RIGHT, _BOTTOM = 72, 28, 28, 28
_STRIP = 10
_SPARK_WIDTH, _SPARK_HEIGHT = 200, 22


class _Axis:
    """The x axis: time, or else the order of rows. All charts share it, so that they line up."""

    def __init__(self, ledger: Ledger) -> None:
        self.timed = ledger.timed
        self._unit = ledger.findings.unit
        self.start = 0 if ledger.timed else ledger.first_line - 1
        self.span = max(1, (ledger.last_time if ledger.timed else ledger.last_line) - self.start)

    def x(self, line: int, time: int) -> int:
        return ((time if self.timed else line) - self.start) * _WIDTH // self.span

    def columns(self, series: Series, width: int = 1) -> Iterator[tuple[int, list[int]]]:
        """Each column's x, and the values that fall in it."""
        positions = series.times if self.timed else series.lines
        done = 0
        for x in range(0, _WIDTH + 1, width):
            end = bisect.bisect_left(positions, self.start - (-(x + width) * self.span // _WIDTH))
            yield x, series.values[done:end]
            done = end

    def label(self, x: int) -> str:
        position = self.start + x * self.span // _WIDTH
        return words.duration(position) if self.timed else f"{self._unit} {position:,}"

    def ticks(self) -> Iterator[tuple[float, str]]:
        unit, name = words.time_unit(self.span) if self.timed else (1, "")
        least = max(self.span / 8, 1) / unit
        power = 10 ** math.floor(math.log10(least))
        step = round(unit * power * next(n for n in (1, 2, 5, 10) if n * power >= least))
        for at in range(-(-self.start // step) * step, self.start + self.span + 1, step):
            label = f"{at / unit:g} {name}" if self.timed else f"{at:,}"
            yield (at - self.start) * _WIDTH / self.span, label


def _y(value: int, top: int) -> str:
    return f"{round(_HEIGHT - value * _HEIGHT / top, 1):g}"


def _path(axis: _Axis, series: Series, top: int) -> str:
    """Draws a series through each column's highest and lowest values, so no peak is lost."""
    steps = [f"M0 {_HEIGHT}"]
    for x, values in axis.columns(series):
        if values:
            ends = dict.fromkeys(_y(value, top) for value in (max(values), min(values)))
            steps += f"H{x}", *(f"V{y}" for y in ends)
            if (last := _y(values[-1], top)) != list(ends)[-1]:
                steps.append(f"V{last}")
    return "".join(steps) + f"H{_WIDTH}"


def _highest(axis: _Axis, series: Series) -> Iterator[int]:
    now = 0
    for _, values in axis.columns(series, _STRIP):
        yield max(now, max(values, default=0))
        now = values[-1] if values else now


def _readouts(axis: _Axis, place: Place) -> Iterator[str]:
    """Strips whose tooltips give the figures, with no script."""
    both = zip(
        _highest(axis, place.live_series), _highest(axis, place.reserved_series), strict=True
    )
    for x, (live, reserved) in zip(range(0, _WIDTH + 1, _STRIP), both, strict=True):
        text = f"From {axis.label(x)}: up to {words.size(live)} live"
        if place.reserved_series.values:
            text += f", {words.size(reserved)} reserved"
        yield (
            f'<rect class="strip" x="{x}" width="{_STRIP}" height="{_HEIGHT}">'
            f"<title>{text}</title></rect>"
        )


def chart(ledger: Ledger, place: Place) -> str:
    axis = _Axis(ledger)
    most = max(place.peak, max(place.reserved_series.values, default=0), 1)
    step = 1 << (most // 6).bit_length()
    top = -(-most // step) * step
    parts = []
    for value in range(0, top + 1, step):
        y = _y(value, top)
        parts.append(f'<path class="grid" d="M0 {y}H{_WIDTH}"/>')
        parts.append(f'<text x="-8" y="{y}" dy="4" text-anchor="end">{words.size(value)}</text>')
    for at, label in axis.ticks():
        parts.append(f'<path class="grid" d="M{at:.1f} {_HEIGHT}v5"/>')
        parts.append(f'<text x="{at:.1f}" y="{_HEIGHT + 20}" text-anchor="middle">{label}</text>')
    for name, series in (("reserved", place.reserved_series), ("live", place.live_series)):
        if series.values:
            path = _path(axis, series, top)
            parts.append(f'<path class="{name} area" d="{path}V{_HEIGHT}Z"/>')
            parts.append(f'<path class="{name} line" d="{path}"/>')
    if ledger.exit:
        parts.append(f'<path class="exit" d="M{axis.x(*ledger.exit)} 0V{_HEIGHT}"/>')
    marks = "".join(f"M{x} 0V{_HEIGHT}" for x, values in axis.columns(place.refusals) if values)
    if marks:
        parts.append(f'<path class="failed" d="{marks}"/>')
    if place.peak:
        x, y = axis.x(place.peak_line, place.peak_time), _y(place.peak, top)
        anchor = "start" if x < 60 else "end" if x > _WIDTH - 60 else "middle"
        parts.append(f'<circle class="peak" cx="{x}" cy="{y}" r="4"/>')
        parts.append(
            f'<text class="peak" x="{x}" y="{y}" dy="-10" text-anchor="{anchor}">'
            f"peak {words.size(place.peak)}</text>"
        )
    parts += _readouts(axis, place)
    box = f"{-_LEFT} {-_TOP} {_LEFT + _WIDTH + _RIGHT} {_TOP + _HEIGHT + _BOTTOM}"
    label = f"{place.name}: live bytes peak at {words.size(place.peak)}"
    return f'<svg viewBox="{box}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def sparkline(lines: list[int], levels: list[int], last_line: int) -> str:
    """Draws levels in the order of the file, up to last_line. Each pixel shows its highest."""
    top, level, done = max(levels), 0, 0
    steps = []
    for x in range(_SPARK_WIDTH):
        end = bisect.bisect_right(lines, (x + 1) * last_line // _SPARK_WIDTH)
        highest = max(level, max(levels[done:end], default=0))
        steps.append(f"V{_SPARK_HEIGHT - highest * _SPARK_HEIGHT / top:.1f}h1")
        level, done = levels[end - 1] if end else 0, end
    return (
        f'<svg class="sparkline" viewBox="0 0 {_SPARK_WIDTH} {_SPARK_HEIGHT}" aria-hidden="true">'
        f'<path d="M0 {_SPARK_HEIGHT}{"".join(steps)}V{_SPARK_HEIGHT}Z"/></svg>'
    )
