"""What a copy can be given: an address, a Buffer, or an array in host memory.

native/operand.c checks them. This is for the calls that are not built in.
"""

import contextlib
import functools
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from .._errors import integer
from .._ffi.bases import Exporter
from .._ffi.builtin import builtin, provide
from . import dlpack, dtypes

Memory = Any
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# As in native/operand.h.
_UNSIZED = (1 << 64) - 1
_MUST_BE_WRITABLE, _MAY_BE_ADDRESS = 1, 2


@builtin
def describe(memory: Memory, name: str, flags: int) -> tuple[int, int, Any]:
    """Returns the fields of an Operand."""


@builtin
def checked_size(destination: int, source: int, nbytes: int | None) -> int:
    """Returns the size of a copy, given the sizes of its two sides, and checks that it fits."""


class Operand(NamedTuple):
    address: int
    nbytes: int  # _UNSIZED for a bare address
    holder: Any  # a memoryview or a Buffer, which keeps the memory alive and in place

    def require(self, nbytes: int, *, as_source: bool) -> None:
        sizes = (_UNSIZED, self.nbytes) if as_source else (self.nbytes, _UNSIZED)
        checked_size(*sizes, min(nbytes, _UNSIZED))


def _bare_address(memory: Memory, name: str) -> int | None:
    """Returns the address that something with __index__ stands for, or None if it is an array."""
    if isinstance(memory, int) and not isinstance(memory, bool):
        return integer(memory, name)
    # A NumPy integer also has the buffer protocol, so it could mean an address or its own bytes.
    integral = getattr(getattr(memory, "dtype", None), "kind", "i") in ("i", "u")
    if integral and getattr(memory, "ndim", 0) == 0:
        kind = type(memory).__name__
        del memory  # or the exception would keep it alive; see keeps_no_view
        raise TypeError(f"{name} is a {kind}; pass an address as an int")
    return None


provide(bare_address=_bare_address)


def sized_operand(memory: Memory, name: str, writable: bool = False) -> Operand:
    return Operand(*describe(memory, name, writable * _MUST_BE_WRITABLE))


def operand(memory: Memory, name: str, writable: bool = False) -> Operand:
    return Operand(*describe(memory, name, writable * _MUST_BE_WRITABLE | _MAY_BE_ADDRESS))


def common_size(target: Operand, source: Operand, nbytes: int | None) -> int:
    """Returns the checked size of a copy: nbytes, or else the source's size, or the target's."""
    return checked_size(target.nbytes, source.nbytes, nbytes)


def _clear_our_frames(error: BaseException) -> None:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("cupool."):
            # clear raises RuntimeError for a frame that is still running.
            with contextlib.suppress(RuntimeError):
                frame.clear()
                # Under a debugger f_locals holds a copy of the variables. Reading it updates that.
                _ = frame.f_locals


def keeps_no_view(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes a function let go of the caller's memory when it fails, as a built-in does.

    An exception keeps the variables of the frames that it has left. While one of those is a view of
    an mmap, closing that raises BufferError, which would hide the exception.
    """

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            _clear_our_frames(error)
            raise

    return call


@keeps_no_view
def _view_of_array(array: Memory, name: str) -> memoryview:
    """Views an array that has DLPack and no buffer protocol, such as a tensor on the CPU."""
    kind = type(array).__name__
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{name} must have the buffer protocol or DLPack, and a {kind} has neither")
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in (dlpack.CPU, dlpack.PINNED):
        raise TypeError(f"{name} is a {kind} outside host memory; pass cupool.from_dlpack of it")
    capsule = dlpack.ask_for_capsule(array)
    layout = dlpack.read_capsule(capsule, device_type, ordinal)
    exporter: Any = Exporter()
    exporter._address, exporter._nbytes = layout.ptr, dtypes.size_of(layout.dtype, layout.shape)
    exporter._items, exporter._readonly = (layout.dtype, layout.shape), layout.readonly
    exporter._holder = dlpack.consume(capsule)
    return memoryview(exporter)


provide(view_of_array=_view_of_array)
