"""Pools."""

import ctypes
import dataclasses
from typing import TYPE_CHECKING, Any, TypedDict

from . import _labels, _settings, raw
from ._blocks import KIND_NAMES
from ._buffer import Buffer
from ._device import Device, Location, handle_of, ordinal_of
from ._errors import check, encoded, integer
from ._ffi.builtin import builtin
from ._ffi.handle import Handle, Resource, blank, ownership, require, sized
from ._ffi.pressure import PoolState, PressureCallback, state_of
from ._interop import dtypes
from ._interop.dtypes import Shape
from ._interop.operands import Memory
from ._interop.streams import AnyStream
from ._labels import thread_tag
from ._live import LiveBlock, blocks_of
from ._scope import Scope
from ._settings import PoolSettings, PoolStats
from ._stream import Stream, stream_for


class SettingsByName(TypedDict, total=False):
    """The fields of PoolSettings again. A type checker needs a TypedDict for **settings."""

    name: str | None
    kind: str | None
    limit: int | None
    max_reserved: int | None
    spill: int
    headroom: int
    headroom_fraction: float
    release_threshold: int | None
    max_idle: int | None
    max_queued: int | None
    direct: bool
    ordinary_in_capture: bool
    unmarked_streams: bool
    shareable: bool
    plain: bool
    locked: bool
    expandable: bool
    checked: bool
    event_reuse: bool
    opportunistic_reuse: bool
    internal_reuse: bool


if TYPE_CHECKING:
    from typing_extensions import Unpack
else:
    # Python 3.10 has no Unpack, so at run time the settings are annotated as Any.
    Unpack = {SettingsByName: Any}


class Pool(Resource):
    """A stream-ordered allocator. Its keyword arguments are the fields of PoolSettings.

    A method that is given no stream uses the device's default one. Blocks and buffers may outlive
    their pool.
    """

    __slots__ = ("_id", "_reopened", "_state")
    _id: int
    _reopened: Stream
    _state: PoolState

    def __init__(self, device: Device, **settings: Unpack[SettingsByName]) -> None:
        self._handle = Handle()
        options = _settings.to_raw(PoolSettings(**settings))
        check(raw.cupool_pool_create(handle_of(device), options, self._handle), device)
        if settings.get("checked"):
            _labels.find_lines(is_checking=True)
        self._describe()

    @classmethod
    def wrap(
        cls, device: Device, pool: int, *, owned: bool, **settings: Unpack[SettingsByName]
    ) -> "Pool":
        """Wraps a CUmemoryPool, in direct mode. With no settings, its attributes are unchanged."""
        options = _settings.to_raw(PoolSettings(**settings)) if settings else None
        native = integer(pool, "pool")
        return cls._from_call(raw.cupool_pool_wrap, device, native, ownership(owned), options)

    @classmethod
    def of(cls, ptr: int) -> "Pool | None":
        """The pool of the live block around an address, or None for adopted memory."""
        pool = blank(cls)
        check(raw.cupool_pointer_get_pool(integer(ptr, "ptr"), pool._handle))
        return None if pool.closed else pool._describe()

    @classmethod
    def _from_call(cls, call: Any, device: Device, *arguments: object) -> "Pool":
        pool = blank(cls)
        check(call(handle_of(device), *arguments, pool._handle), device)
        return pool._describe()

    def _info(self) -> raw.cupool_pool_info:
        info = sized(raw.cupool_pool_info)
        check(raw.cupool_pool_get_info(self._handle, info), self)
        return info

    def _describe(self) -> "Pool":
        info = self._info()
        self._id = info.id
        self._kind = KIND_NAMES[info.memory]
        self._state = state_of(self._handle, info.id)
        self._default_stream = self._reopened = stream_for(0, self)
        return self

    def _reopen_stream(self) -> Stream:
        """Returns an open object for the default stream. A caller may close a buffer's stream."""
        if self._reopened.closed:
            self._reopened = stream_for(0, self)
        return self._reopened

    def _on(self, stream: AnyStream) -> Stream:
        return self._reopen_stream() if stream is None else stream_for(stream, self)

    @property
    def id(self) -> int:
        """Unique in the process, and the same in every object for one pool."""
        return self._id

    @property
    def name(self) -> str | None:
        return self.settings.name

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def device(self) -> Device:
        return Device._of(self)

    @property
    def native(self) -> int:
        """The CUmemoryPool, valid while this object is open, or 0 if it has none."""
        return self._get_native(raw.cupool_pool_get_native)

    @property
    def settings(self) -> PoolSettings:
        return _settings.from_raw(self._info())

    def configure(self, **settings: Unpack[SettingsByName]) -> None:
        """Changes these settings, and leaves the others. The name, kind and mode are fixed."""
        options = _settings.to_raw(dataclasses.replace(self.settings, **settings))
        check(raw.cupool_pool_configure(self._handle, options), self)

    @property
    def collect_on_pressure(self) -> bool:
        """Whether an allocation that has no room runs the collector and retries. True at first."""
        return self._state.collects

    @collect_on_pressure.setter
    def collect_on_pressure(self, collects: bool) -> None:
        self._state.collects = collects

    @property
    def pressure_callbacks(self) -> list[PressureCallback]:
        """The functions to call when an allocation has no room, before the collector runs.

        Append to the list. Each is given the bytes that were asked for, and the number of the
        attempt.
        """
        return self._state.callbacks

    @builtin
    def alloc(
        self, nbytes: int, stream: AnyStream = None, *, alignment: int = 0, tag: str | None = None
    ) -> int:
        """Allocates a block that is the caller's until cupool.free, never the collector's.

        A tag says what it is for, in live_blocks, the list of leaks and the trace.
        """

    @builtin
    def buffer(
        self, nbytes: int, stream: AnyStream = None, *, alignment: int = 0, tag: str | None = None
    ) -> Buffer:
        """Allocates an owned buffer, which is not cleared."""

    def empty(
        self, shape: Shape, dtype: object, stream: AnyStream = None, *, tag: str | None = None
    ) -> Buffer:
        """Allocates an owned buffer with a shape and a dtype for export. It is not cleared."""
        kind, sizes = dtypes.named(dtype), dtypes.checked_shape(shape)
        buffer = self.buffer(dtypes.size_of(kind, sizes), stream, tag=tag)
        buffer._items = kind, sizes
        return buffer

    @builtin
    def upload(
        self,
        source: Memory,
        stream: AnyStream = None,
        *,
        tag: str | None = None,
        ordered: bool = False,
    ) -> Buffer:
        """A copy of a Buffer or of an array in host memory, with its dtype and shape.

        With ordered=True the copy does not wait for the stream of a source that is a Buffer.
        """

    def scope(
        self,
        name: str | None = None,
        stream: AnyStream = None,
        *,
        workspace: Buffer | None = None,
        overflow_to_pool: bool = False,
    ) -> Scope:
        """Returns a scope, which owns the temporaries of one operation and tags them with its name.

        With no name, it takes the tag of the cupool.tag block that it is made in.

        With a workspace, the temporaries are carved from that buffer. When it is full, an
        allocation fails unless overflow_to_pool is set.
        """
        on = self._on(stream)
        scope = Scope(on, self._state)
        options = sized(
            raw.cupool_scope_options,
            name=encoded(thread_tag() if name is None else name),
            workspace=0 if workspace is None else require(workspace, Buffer, "workspace").handle,
            flags=raw.CUPOOL_SCOPE_OVERFLOW_TO_POOL if overflow_to_pool else 0,
        )
        check(raw.cupool_scope_create(self._handle, on._handle, options, scope._handle), self, on)
        return scope

    def stats(self) -> PoolStats:
        stats = sized(raw.cupool_pool_stats)
        check(raw.cupool_pool_get_stats(self._handle, stats), self)
        return _settings.stats_from_raw(stats)

    def live_blocks(self) -> list[LiveBlock]:
        """Its blocks that have not been freed, in order of address."""
        return blocks_of(self)

    def reset_peaks(self) -> None:
        check(raw.cupool_pool_reset_peaks(self._handle), self)

    def trim(self, keep: int = 0) -> None:
        """Waits for queued frees, and gives unused memory back until about keep bytes are left."""
        check(raw.cupool_pool_trim(self._handle, integer(keep, "keep")), self)

    def check(self) -> None:
        """Waits for the GPU, and examines all of a checked pool. Raises CorruptionError."""
        check(raw.cupool_pool_check(self._handle), self)

    def pause(self, keep: bool = True) -> None:
        """Waits for the GPU, and gives all of an expandable pool's device memory back.

        The contents go to host memory, or with keep=False are dropped. Until resume, blocks can be
        freed but no kernel may touch them. Allocations, copies, fills and exports raise
        PausedError.
        """
        check(raw.cupool_pool_pause(self._handle, 0 if keep else raw.CUPOOL_PAUSE_DISCARD), self)

    def resume(self) -> None:
        """Brings a paused pool's live blocks back at the same addresses.

        If they do not fit, it raises OutOfMemoryError, and the pool stays paused with nothing lost.
        """
        check(raw.cupool_pool_resume(self._handle), self)

    def get_access(self, device: Location | Device) -> bool:
        """Whether a GPU's kernels, or the CPU, may touch the pool's blocks."""
        access = ctypes.c_uint32()
        check(raw.cupool_pool_get_access(self._handle, ordinal_of(device), access), self)
        return bool(access)

    def set_access(self, device: Location | Device, granted: bool) -> None:
        """Grants or withdraws a peer GPU's access to all of the pool's blocks."""
        access = raw.CUPOOL_ACCESS_READ_WRITE if granted else raw.CUPOOL_ACCESS_NONE
        check(raw.cupool_pool_set_access(self._handle, ordinal_of(device), access), self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pool) and self._id == other._id

    def __hash__(self) -> int:
        return self._id

    def __repr__(self) -> str:
        return (
            "<closed cupool.Pool>" if self.closed else f"<cupool.Pool {self.name!r}, {self._kind}>"
        )


Device._pool_type = Pool
