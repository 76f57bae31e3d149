"""Sizes, times and counts as people read them."""

_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def size(count: float) -> str:
    if count < 1024:
        return f"{count:.0f} B"
    power = 1
    while count / 1024**power >= 1023.5 and power < len(_UNITS):
        power += 1
    scaled = count / 1024**power
    return (
        f"{round(scaled, 2 if scaled < 10 else 1 if scaled < 100 else None):g} {_UNITS[power - 1]}"
    )


def time_unit(microseconds: float) -> tuple[int, str]:
    for least, unit, name in (
        (7200e6, 3600 * 10**6, "h"),
        (300e6, 60 * 10**6, "min"),
        (1e6, 10**6, "s"),
        (1e3, 1000, "ms"),
    ):
        if microseconds >= least:
            return unit, name
    return 1, "µs"


def duration(microseconds: float) -> str:
    unit, name = time_unit(microseconds)
    return f"{microseconds / unit:.4g} {name}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
