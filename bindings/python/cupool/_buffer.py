"""Buffers."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from . import raw
from ._blocks import KINDS, home_of
from ._device import Device
from ._errors import check, choice, integer, refusal
from ._ffi.handle import Handle, Resource, blank, ownership, release
from ._ffi.native import native
from ._interop import array_interface, dlpack, dtypes, views
from ._interop.dtypes import DType, Shape
from ._interop.layout import Layout
from ._interop.operands import Memory, Operand, host_view, sized_operand
from ._interop.streams import LEGACY_STREAM, PER_THREAD_STREAM, AnyStream
from ._stream import Stream, mark_flags, stream_for

_REGISTER = 0


class _Keeper:
    """Keeps foreign memory's owner alive, and calls on_release when it is itself freed.

    The native library holds the only reference to it, until the GPU has finished with the memory.
    """

    def __init__(self, owner: object) -> None:
        self.owner = owner
        self.on_release: Callable[[], object] | None = None

    def __del__(self) -> None:
        if self.on_release is not None:
            self.on_release()


class Buffer(Resource):
    """Bytes in a block of memory, with a dtype and shape for export.

    An owned block is freed when its last buffer, slice and export have gone, in its stream's order.
    A method that is given no stream uses the buffer's own. A copy or fill marks the buffer as
    mark_used does, and takes the same ordered.
    """

    __slots__ = ("_dtype", "_exported", "_kind", "_nbytes", "_readonly", "_shape", "_stream")
    _dtype: DType
    _exported: object
    _kind: str
    _nbytes: int
    _readonly: bool
    _shape: tuple[int, ...]
    _stream: Stream

    def __init__(self, nbytes: int, stream: Stream, kind: str) -> None:
        """Not for callers: use Pool.buffer, Pool.upload or Buffer.wrap."""
        self._handle = Handle()
        self._nbytes = nbytes
        self._stream = stream
        self._kind = kind
        self._dtype = dtypes.BYTE
        self._shape = (nbytes,)
        self._readonly = False

    @classmethod
    def wrap(
        cls,
        ptr: int,
        nbytes: int,
        stream: Stream,
        *,
        owned: bool,
        kind: str | None = None,
        owner: object = None,
        on_release: Callable[[], object] | None = None,
    ) -> "Buffer":
        """Makes a buffer of memory that is usable in the stream's order.

        Owned memory must be the start of a raw block or of a driver allocation, unless on_release
        is given to free it. Once the buffer has gone and the GPU has finished with the memory,
        on_release is called and the reference to owner is dropped. kind is needed only for foreign
        memory that is not the device's own.
        """
        ptr, nbytes, flag = integer(ptr, "ptr"), integer(nbytes, "nbytes"), ownership(owned)
        if owned and owner is not None and on_release is None:
            raise refusal("owned memory has no other owner; pass owned=False, or on_release")
        if kind is not None:
            choice(kind, "kind", KINDS)
        buffer = cls._foreign(ptr, nbytes, stream, flag, owner, on_release)
        buffer._kind = home_of(ptr)[0] or kind or ("device" if stream.native else "host")
        return buffer

    @classmethod
    def register(
        cls, memory: Memory, stream: Stream, *, on_release: Callable[[], object] | None = None
    ) -> "Buffer":
        """Pins host memory, such as an array, for the GPU.

        After the buffer has gone, the next synchronize or trim unpins the memory and calls
        on_release.
        """
        view = host_view(memory, "memory", writable=True)
        address = native().address(view)
        buffer = cls._foreign(address, view.nbytes, stream, _REGISTER, view, on_release)
        buffer._kind = "pinned" if stream.native else "host"
        buffer._dtype, buffer._shape = dtypes.of_view(view)
        return buffer

    @classmethod
    def _foreign(
        cls,
        ptr: int,
        nbytes: int,
        stream: Stream,
        flag: int,
        owner: object,
        on_release: Callable[[], object] | None = None,
    ) -> "Buffer":
        if not isinstance(stream, Stream):
            raise TypeError(
                "stream must be a cupool.Stream, which says the device; use Stream.wrap"
            )
        if on_release is not None and not callable(on_release):
            raise TypeError(f"on_release must be callable, not {type(on_release).__name__}")
        kind, gpu = home_of(ptr)
        if kind == "device" and gpu != stream.device.ordinal:
            raise refusal(f"the memory is on GPU {gpu}, and the stream is not; pass one that is")
        buffer = cls(nbytes, stream, "host")
        on, out = stream._handle, buffer._handle
        if owner is None and on_release is None:
            check(raw.cupool_buffer_wrap(ptr, nbytes, on, flag, out), stream)
        else:
            keeper = _Keeper(owner)
            check(native().wrap(ptr, nbytes, on, flag, keeper, out), stream)
            keeper.on_release = on_release
        return buffer

    @property
    def ptr(self) -> int:
        """The address. It keeps nothing alive."""
        ptr, nbytes = ctypes.c_uint64(), ctypes.c_uint64()
        check(raw.cupool_buffer_get_range(self._handle, ptr, nbytes), self)
        return ptr.value

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def dtype(self) -> str:
        """A name such as "float32"."""
        return self._dtype.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def kind(self) -> str:
        """One of "device", "pinned", "managed" and "host". A spilled block counts as "device"."""
        return self._kind

    @property
    def readonly(self) -> bool:
        """Whether it was imported from a read-only array."""
        return self._readonly

    @property
    def device(self) -> Device:
        return Device._of(self)

    @property
    def stream(self) -> Stream:
        if self._stream.closed:
            again = blank(Stream)
            check(raw.cupool_buffer_get_stream(self._handle, again._handle), self)
            self._stream = again
        return self._stream

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.ptr)

    def _operand(self, name: str, writable: bool) -> Operand:
        if writable and self._readonly:
            raise refusal(f"{name} is read-only; pass writable memory")
        holder = self._share()
        return Operand(self.ptr, self._nbytes, holder)

    def _on(self, stream: AnyStream) -> Stream:
        return self.stream if stream is None else stream_for(stream, self)

    @contextlib.contextmanager
    def _in_order_with(
        self, other: Memory, stream: AnyStream, wait: bool, ordered: bool
    ) -> Iterator[Stream]:
        """Yields the stream for a copy between this buffer and other.

        If the caller names no stream and other is a buffer on another one, the copy is ordered
        after the earlier work of both streams, and before their later work, unless the caller has
        ordered them.
        """
        on = self._on(stream)
        implicit = stream is None and not ordered
        apart = implicit and isinstance(other, Buffer) and other.stream is not on
        by_events = apart and not wait and on.native and other.stream.native
        if by_events:
            on.wait_stream(other.stream)
        elif apart:
            other._wait()
        yield on
        if by_events:
            other.stream.wait_stream(on)

    def _wait(self) -> None:
        """Waits for the buffer's stream, with an empty copy.

        Stream.synchronize would also run the deferred frees, which may wait for every stream.
        """
        self.stream.copy(0, 0, 0)

    def _view(self, offset: int, nbytes: int) -> "Buffer":
        view = Buffer(nbytes, self._stream, self._kind)
        view._readonly = self._readonly
        check(raw.cupool_buffer_view(self._handle, offset, nbytes, view._handle), self)
        return view

    def __len__(self) -> int:
        return self._nbytes

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, part: slice) -> "Buffer":
        """A buffer of some of the bytes, whatever the dtype, which keeps all of them alive."""
        if not isinstance(part, slice):
            raise TypeError("a Buffer takes only slices, of bytes; read its values with tobytes")
        start, stop, step = part.indices(self._nbytes)
        if step != 1:
            raise refusal(f"the slice's step is {step}; a buffer is contiguous")
        return self._view(start, max(stop - start, 0))

    def cast(self, dtype: object, shape: Shape | None = None) -> "Buffer":
        """A buffer of the same bytes with another dtype and shape. Nothing is converted."""
        kind = dtypes.named(dtype)
        sizes = dtypes.checked_shape(self._nbytes // kind.itemsize if shape is None else shape)
        if dtypes.size_of(kind, sizes) != self._nbytes:
            raise refusal(f"shape {sizes} of {kind.name} is not {self._nbytes} bytes; slice first")
        view = self._view(0, self._nbytes)
        view._dtype, view._shape = kind, sizes
        return view

    def copy_from(
        self, source: Memory, stream: AnyStream = None, *, wait: bool = True, ordered: bool = False
    ) -> None:
        """Copies a Buffer, or anything with the buffer protocol, to the start of this one."""
        of = sized_operand(source, "source")
        with self._in_order_with(source, stream, wait, ordered) as on:
            on.copy(self, of.address, of.nbytes, wait=wait, ordered=ordered)

    def copy_to(
        self,
        destination: Memory,
        stream: AnyStream = None,
        *,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Copies all of this buffer to the start of the destination."""
        to = sized_operand(destination, "destination", writable=True)
        to.require(self._nbytes, "destination")
        with self._in_order_with(destination, stream, wait, ordered) as on:
            on.copy(to.address, self, wait=wait, ordered=ordered)

    def tobytes(self, stream: AnyStream = None, *, ordered: bool = False) -> bytes:
        copy = bytearray(self._nbytes if self._handle else 0)
        self._on(stream).copy(copy, self, len(copy), ordered=ordered)
        return bytes(copy)

    def __bytes__(self) -> bytes:
        return self.tobytes()

    def fill(
        self,
        value: int,
        stream: AnyStream = None,
        *,
        width: int = 1,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Fills with an unsigned integer that is 1, 2 or 4 bytes wide."""
        self._on(stream).fill(self, value, width=width, wait=wait, ordered=ordered)

    def format(self, stream: AnyStream = None, *, limit: int = 1000) -> str:
        """The elements as at most limit characters, such as "1, 2.5, nan"."""
        return self._on(stream).format(self, self.dtype, limit=limit)

    def mark_used(self, stream: AnyStream, *, ordered: bool = False) -> None:
        """Makes another stream wait for the allocation, and the free wait for that stream.

        With ordered=True the caller has ordered the stream after the allocation, as with an event.
        The mark then only delays the block's reuse, and no stream waits.
        """
        on = stream_for(stream, self)
        check(
            raw.cupool_buffer_mark_used_ex(self._handle, on._handle, mark_flags(ordered)), self, on
        )

    def detach(self) -> int:
        """Closes the buffer, and returns its memory as a raw block for cupool.free.

        The buffer must be the memory's only owner, with no slice or export alive.
        """
        ptr = ctypes.c_uint64()
        check(raw.cupool_buffer_detach(self._handle, ptr), self)
        self._handle.value = 0
        return ptr.value

    def close(self, stream: AnyStream = None) -> None:
        """Releases the buffer without waiting. With a stream, the free follows its work too."""
        if stream is None:
            release(self._handle)
        elif self._handle:
            on = stream_for(stream, self)
            check(raw.cupool_buffer_release_on(self._handle, on._handle), on)
        self._handle.value = 0

    def view(self) -> memoryview:
        """Waits for the stream, and gives the bytes of memory that the CPU can touch."""
        if self._kind == "device":
            raise BufferError("the CPU cannot touch a device buffer; use copy_to or tobytes")
        holder = dlpack.keep_alive(self._share())
        self._wait()
        return views.of_bytes(self.ptr, self._nbytes, self._readonly, holder)

    def __buffer__(self, flags: int) -> memoryview:
        view = views.typed(self.view(), self._dtype, self._shape)
        if view is None:
            raise BufferError(f"a memoryview cannot describe {self!r}; use its view method")
        return view

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._kind == "device":
            raise AttributeError("a device buffer has no __array_interface__")
        return {**array_interface.describe(self._dtype, self._shape), "data": self.view()}

    def __array__(self, *args: object, **kwargs: object) -> Any:
        """NumPy comes here only where there is no interface, and must not make an object array."""
        raise TypeError(f"the CPU cannot touch a {self._kind} buffer; use copy_to or tobytes")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._kind == "host":
            raise AttributeError("a buffer of pageable memory has no __cuda_array_interface__")
        if not self._dtype.typestr:
            raise AttributeError(f"__cuda_array_interface__ has no {self.dtype}; use DLPack")
        entries, stream = array_interface.describe(self._dtype, self._shape), self.stream
        # A consumer keeps only a reference to this object, and never says when it has finished. So
        # the memory and the stream must last as long as the object does, even after close.
        self._exported = dlpack.keep_alive(self._share()), stream._share()
        address = self.ptr if self._nbytes else 0
        return {**entries, "data": (address, self._readonly), "stream": stream.native}

    def __dlpack_device__(self) -> tuple[int, int]:
        """Reports pinned memory as the CPU's, and managed memory as the GPU's.

        DLPack has codes for both, but few consumers accept them.
        """
        ordinal = self.device.ordinal
        return (dlpack.CUDA, ordinal) if self._kind in ("device", "managed") else (dlpack.CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        place = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        to_cpu = place == (dlpack.CPU, 0)
        must_copy = to_cpu and self._kind == "device"
        if not (place == own or to_cpu) or (must_copy and copy is False):
            raise BufferError(f"the buffer is on DLPack device {own}, not {place}; copy it there")
        copied = bool(copy or must_copy)
        buffer = self._copy_for_export(to_cpu) if copied else self
        versioned = max_version is not None and max_version[0] >= 1
        if buffer._readonly and not versioned:
            raise BufferError(
                "legacy DLPack cannot say that the buffer is read-only; pass max_version"
            )

        handle = buffer._share()
        if to_cpu:
            buffer._wait()
        else:
            buffer._order_consumer(stream)
        layout = Layout(buffer.ptr, buffer._dtype, buffer._shape, buffer._readonly)
        return dlpack.make_capsule(handle, layout, place, versioned=versioned, copied=copied)

    def _copy_for_export(self, to_cpu: bool) -> "Buffer":
        device = Device("host") if to_cpu else self.device
        copy = device.pool.empty(self._shape, self.dtype, None if to_cpu else self.stream)
        self.copy_to(copy)
        return copy

    def _order_consumer(self, stream: int | None) -> None:
        """Makes a DLPack consumer's stream wait for the buffer's, and the free wait for it."""
        if stream == 0:
            raise refusal("stream 0 is ambiguous in DLPack; pass 1 for the legacy stream, or None")
        if stream == dlpack.NO_STREAM:
            return
        # The per-thread stream cannot be wrapped. The legacy stream stands in for it, since each of
        # the two waits for the other's earlier work.
        per_thread = stream == PER_THREAD_STREAM
        consumer = stream_for(LEGACY_STREAM if stream is None or per_thread else stream, self)
        if consumer.native != self.stream.native or per_thread:
            consumer.wait_stream(self.stream)
            self.mark_used(consumer)

    def __repr__(self) -> str:
        state = "closed " if self.closed else ""
        return f"<{state}cupool.Buffer of {self.dtype}{list(self._shape)}, {self._kind}>"
