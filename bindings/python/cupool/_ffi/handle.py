"""Handles, and the objects that have one."""

import atexit
import ctypes
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _library, raw
from .._errors import check, closed
from .bases import ResourceBase

Self = TypeVar("Self", bound="Closable")
Made = TypeVar("Made", bound="Resource")
Struct = TypeVar("Struct", bound=ctypes.Structure)

release = _library.bind_untyped("cupool_release")

atexit.register(raw.cupool_callbacks_disable)


class Handle(ctypes.c_uint64):
    """A native handle, which is released when this object is freed.

    A KeyboardInterrupt can arrive between any two Python instructions, and must not leak a handle.
    So the object is made first and the native call writes into it, and __del__ is cupool_release
    itself, with no Python code in between.
    """

    __slots__ = ()
    __del__: Any = property(functools.partial(types.MethodType, release))


class Closable:
    """An object with a native handle.

    The library keeps alive whatever a handle depends on. So these objects may be closed in any
    order, on any thread, or be left to the collector.
    """

    __slots__ = ()
    _handle: Any  # a Handle, or a Buffer's int
    close: Callable[..., None]

    @property
    def handle(self) -> int:
        """The handle, for cupool.raw. Keep this object alive while you use it."""
        if not (handle := self._handle):
            raise closed(self)
        return handle if isinstance(handle, int) else int(handle.value)

    @property
    def closed(self) -> bool:
        return not self._handle

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied")

    def _share(self) -> Handle:
        shared = Handle()
        check(raw.cupool_share(self._handle, shared), self)
        return shared


class Resource(ResourceBase, Closable):
    """A Closable that keeps its handle in a Handle. All do but Buffer, which keeps an int."""

    __slots__ = ("__weakref__",)
    _handle: Handle

    def close(self) -> None:
        """Releases the handle. It never waits for the GPU, and a second call does nothing."""
        release(self._handle)
        self._handle.value = 0

    def _get_native(self, call: Any) -> int:
        native = ctypes.c_void_p()
        check(call(self._handle, native), self)
        return native.value or 0


def blank(kind: type[Made]) -> Made:
    """Makes an object with an empty handle for a native call to fill. __init__ does not run."""
    made = object.__new__(kind)
    made._handle = Handle()
    return made


def require(value: Self, kind: type[Self], name: str) -> Self:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a cupool.{kind.__name__}, not {type(value).__name__}")
    return value


def sized(kind: type[Struct], **fields: Any) -> Struct:
    return kind(ctypes.sizeof(kind), **fields)


def ownership(owned: bool) -> int:
    if not isinstance(owned, bool):
        raise TypeError(f"owned must be True or False, not {owned!r}")
    return raw.CUPOOL_OWNED if owned else raw.CUPOOL_BORROWED
