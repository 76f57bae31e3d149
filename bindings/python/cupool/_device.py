"""Devices."""

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from . import raw
from ._errors import check, integer, refusal
from ._ffi.handle import Closable, Handle, Resource, blank, ownership, require, sized

if TYPE_CHECKING:
    from ._pool import Pool
    from ._stream import Stream

Location = int | Literal["host"]


def ordinal_of(place: "Location | Device") -> int:
    if isinstance(place, Device):
        return place.ordinal
    if isinstance(place, str):
        if place != "host":
            raise refusal(f"device is {place!r}; pass a GPU's ordinal, or 'host'")
        return raw.CUPOOL_HOST
    return integer(place, "device", raw.CUPOOL_HOST, 31)


def device_count() -> int:
    """The number of GPUs. It raises Error if there is no driver, or it is too old."""
    count = ctypes.c_int32()
    check(raw.cupool_device_count(count))
    return count.value


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    name: str
    total_bytes: int
    has_pools: bool
    driver_version: tuple[int, int]
    compute_capability: tuple[int, int]
    multiprocessors: int
    alignment: int


class Announcement(Resource):
    """What Device.announce_capture returns. Close it once the capture has ended."""

    __slots__ = ()


class Device(Resource):
    """A GPU in its primary context, or "host", which needs no driver and finishes its work at once.

    What is made from it may outlive it.
    """

    __slots__ = ("_pinned_pool", "_place", "_pool", "_stream", "info", "ordinal")

    # _pool.py and _stream.py import this module, so it cannot import them. They set these instead.
    _pool_type: ClassVar[type["Pool"]]
    _stream_type: ClassVar[type["Stream"]]

    def __init__(self, device: Location = 0) -> None:
        self._handle = Handle()
        check(raw.cupool_device_open(ordinal_of(device), self._handle))
        self._describe()

    @classmethod
    def wrap(cls, context: int, *, owned: bool) -> "Device":
        """Opens a GPU in the caller's CUcontext. A borrowed one may be destroyed first."""
        device = blank(cls)
        check(raw.cupool_device_wrap(integer(context, "context"), ownership(owned), device._handle))
        return device._describe()

    @classmethod
    def _of(cls, member: Closable) -> "Device":
        device = blank(cls)
        check(raw.cupool_get_device(member._handle, device._handle), member)
        return device._describe()

    def _describe(self) -> "Device":
        info = sized(raw.cupool_device_info)
        check(raw.cupool_device_get_info(self._handle, info))
        self.ordinal: int = info.ordinal
        self._place = info.ordinal, self.native
        self.info = DeviceInfo(
            name=info.name.decode(errors="replace"),
            total_bytes=info.total_bytes,
            has_pools=bool(info.features & raw.CUPOOL_FEATURE_POOLS),
            driver_version=(info.driver_version // 1000, info.driver_version % 1000 // 10),
            compute_capability=(info.compute_major, info.compute_minor),
            multiprocessors=info.multiprocessors,
            alignment=info.alignment,
        )
        self._pool: Pool | None = None
        self._pinned_pool: Pool | None = None
        self._stream: Stream | None = None
        return self

    @property
    def pool(self) -> "Pool":
        """The default pool, which is closed with the device."""
        if self._pool is None or self._pool.closed:
            self._pool = self._pool_type._from_call(raw.cupool_device_default_pool, self)
        return self._pool

    @property
    def pinned_pool(self) -> "Pool":
        """The default pool of pinned memory, which is closed with the device."""
        if self._pinned_pool is None or self._pinned_pool.closed:
            self._pinned_pool = self._pool_type._from_call(raw.cupool_device_pinned_pool, self)
        return self._pinned_pool

    @property
    def stream(self) -> "Stream":
        """The default stream, which is closed with the device. On a GPU it is the legacy one."""
        if self._stream is None or self._stream.closed:
            self._stream = self._stream_type.wrap(self, 0, owned=False)
        return self._stream

    @property
    def native(self) -> int:
        """The CUcontext, valid while this object is open. 0 on the host."""
        return self._get_native(raw.cupool_device_get_native)

    def memory(self) -> tuple[int, int]:
        """The bytes that no process has taken, and the bytes in all."""
        free, total = ctypes.c_uint64(), ctypes.c_uint64()
        check(raw.cupool_device_get_memory(self._handle, free, total), self)
        return free.value, total.value

    def announce_capture(self) -> "Announcement":
        """Says that this thread is about to begin a graph capture, on any stream.

        No call to cupool spoils the capture until the result is closed. Use it in a `with` block.
        """
        made = blank(Announcement)
        check(raw.cupool_device_announce_capture(self._handle, made._handle), self)
        return made

    def close(self) -> None:
        super().close()
        for part in (self._pool, self._pinned_pool, self._stream):
            if part is not None:
                part.close()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._place == other._place

    def __hash__(self) -> int:
        return hash(self._place)

    def __repr__(self) -> str:
        return f"<cupool.Device {self.ordinal}: {self.info.name}>"


def handle_of(device: Device) -> Handle:
    return require(device, Device, "device")._handle
