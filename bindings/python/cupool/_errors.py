"""Exceptions, and checks of arguments, which ctypes would otherwise truncate silently."""

import operator
from typing import SupportsIndex

from . import raw


class Error(Exception):
    """A failure. status is a raw.CUPOOL_ERROR_ value, and driver_error a CUresult or 0."""

    def __init__(self, message: str, status: int, driver_error: int = 0) -> None:
        super().__init__(message, status, driver_error)
        self.status = status
        self.driver_error = driver_error

    def __str__(self) -> str:
        return str(self.args[0])


class OutOfMemoryError(Error, MemoryError):
    """A pool or a workspace has no room. The message says where the memory has gone."""


class ArgumentError(Error, ValueError):
    """A size, range, pointer, option or descriptor that the call does not accept."""


class ClosedError(Error, ValueError):
    """An object was used after it was closed."""


class PausedError(Error):
    """An allocation, copy, fill or export needs a pool that is paused."""


class CorruptionError(Error):
    """A checked pool has found a write outside a block, or to a freed one."""


_TYPES: dict[int, type[Error]] = {
    raw.CUPOOL_ERROR_OUT_OF_MEMORY: OutOfMemoryError,
    raw.CUPOOL_ERROR_OUT_OF_RESOURCES: OutOfMemoryError,
    raw.CUPOOL_ERROR_INVALID_ARGUMENT: ArgumentError,
    raw.CUPOOL_ERROR_NULL_ARGUMENT: ArgumentError,
    raw.CUPOOL_ERROR_INVALID_POINTER: ArgumentError,
    raw.CUPOOL_ERROR_OVERFLOW: ArgumentError,
    raw.CUPOOL_ERROR_OUT_OF_BOUNDS: ArgumentError,
    raw.CUPOOL_ERROR_WRONG_DEVICE: ArgumentError,
    raw.CUPOOL_ERROR_BAD_DESCRIPTOR: ArgumentError,
    raw.CUPOOL_ERROR_STALE_HANDLE: ClosedError,
    raw.CUPOOL_ERROR_PAUSED: PausedError,
    raw.CUPOOL_ERROR_CORRUPTED: CorruptionError,
}


def closed(what: object) -> ClosedError:
    name = type(what).__name__.lower()
    return ClosedError(f"the {name} is closed", raw.CUPOOL_ERROR_STALE_HANDLE)


def failure(status: int, *used: object) -> Error:
    """Returns the exception for the native call that has just failed on this thread.

    used lists the objects that the call was given, so that a closed one can be named.
    """
    message = raw.cupool_last_error().decode(errors="replace").replace("CUPOOL_HOST", '"host"')
    driver_error = raw.cupool_last_driver_error()
    if status in (raw.CUPOOL_ERROR_STALE_HANDLE, raw.CUPOOL_ERROR_INVALID_HANDLE):
        for each in used:
            if getattr(each, "closed", False):
                return closed(each)
    return _TYPES.get(status, Error)(message, status, driver_error)


def check(status: int, *used: object) -> None:
    if status:
        raise failure(status, *used)


def refusal(message: str) -> ArgumentError:
    return ArgumentError(message, raw.CUPOOL_ERROR_INVALID_ARGUMENT)


def integer(value: SupportsIndex, name: str, least: int = 0, bits: int = 64) -> int:
    """Returns the value as an int, and refuses one outside least to 2**bits - 1."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < least or number >= 1 << bits:
        shown = number if number.bit_length() <= 128 else "huge"
        raise refusal(f"{name} is {shown}; pass an integer from {least} to 2**{bits} - 1")
    return number


def choice(value: str, name: str, choices: dict[str, int]) -> int:
    if value not in choices:
        raise refusal(f"{name} is {value!r}; pass one of {', '.join(map(repr, choices))}")
    return choices[value]


def encoded(text: str | None, name: str = "name") -> bytes | None:
    if text is not None and not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    if text and "\0" in text:
        raise refusal(f"{name} has a null character; remove it")
    return None if text is None else text.encode()
