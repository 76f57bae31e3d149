"""What a copy can be given: an address, a Buffer, or anything with the buffer protocol."""

import re
from typing import Any, NamedTuple

from .._errors import integer, refusal
from .._ffi.handle import Resource
from .._ffi.native import native

Memory = Any


class Operand(NamedTuple):
    address: int
    nbytes: int | None  # None for a bare address
    holder: object  # keeps the memory alive and in place

    def require(self, nbytes: int, name: str) -> None:
        if self.nbytes is not None and nbytes > self.nbytes:
            raise refusal(
                f"{name} has {self.nbytes} bytes, and {nbytes} are needed; check the sizes"
            )


def host_view(memory: Memory, name: str, writable: bool = False) -> memoryview:
    try:
        view = memoryview(memory)
    except TypeError:
        kind = type(memory).__name__
        raise TypeError(f"{name} must have the buffer protocol, and a {kind} does not") from None
    except ValueError as error:
        raise refusal(f"{name} gave no bytes ({error}); view it as integers") from None
    if not view.c_contiguous:
        raise refusal(f"{name} is not contiguous in row-major order; pass a contiguous copy")
    # "O" is the code for a Python object, except within a record's field name, as in ":Offset:".
    if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
        raise refusal(f"{name} holds Python objects; pass numbers or bytes")
    if writable and view.readonly:
        raise refusal(f"{name} is read-only; pass writable memory")
    return view


def sized_operand(memory: Memory, name: str, writable: bool = False) -> Operand:
    if isinstance(memory, Resource) and hasattr(memory, "_operand"):
        found: Operand = memory._operand(name, writable)
        return found
    view = host_view(memory, name, writable)
    return Operand(native().address(view), view.nbytes, view)


def operand(memory: Memory, name: str, writable: bool = False) -> Operand:
    if isinstance(memory, int) and not isinstance(memory, bool):
        return Operand(integer(memory, name), None, None)
    # A NumPy integer also has the buffer protocol, so it could mean an address or its own bytes.
    integral = getattr(getattr(memory, "dtype", None), "kind", "i") in ("i", "u")
    if integral and hasattr(memory, "__index__") and getattr(memory, "ndim", 0) == 0:
        raise TypeError(f"{name} is a {type(memory).__name__}; pass an address as an int")
    return sized_operand(memory, name, writable)


def common_size(target: Operand, source: Operand, nbytes: int | None) -> int:
    """Returns the checked size of a copy: nbytes, or else the source's size, or the target's."""
    if nbytes is None:
        nbytes = target.nbytes if source.nbytes is None else source.nbytes
    if nbytes is None:
        raise TypeError("nbytes is needed where both sides are addresses")
    nbytes = integer(nbytes, "nbytes")
    source.require(nbytes, "source")
    target.require(nbytes, "destination")
    return nbytes
