"""Buffers."""

import ctypes
from collections.abc import Callable
from typing import Any

from . import raw
from ._blocks import KINDS, check_not_paused, home_of, locate
from ._device import Device
from ._errors import check, choice, integer, refusal
from ._ffi.bases import BufferBase, Exporter
from ._ffi.builtin import builtin, provide
from ._ffi.handle import Closable, Handle, blank, ownership
from ._ffi.native import native
from ._interop import array_interface, dlpack, dtypes
from ._interop.dtypes import DType, Shape
from ._interop.layout import Layout, for_export
from ._interop.operands import Memory, keeps_no_view, sized_operand
from ._interop.streams import LEGACY_STREAM, PER_THREAD_STREAM, AnyStream
from ._stream import Stream, mark_flags, stream_for

# In place of an ownership, this makes native/wrap.c register the memory.
_REGISTER = 0


class _Keeper:
    """Keeps foreign memory's owner alive, and calls on_release when it is itself freed.

    The native library holds the only reference to it, until the GPU has finished with the memory.
    """

    # __del__ finds this even if Ctrl-C came before __init__ had run.
    on_release: Callable[[], object] | None = None

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __del__(self) -> None:
        if self.on_release is not None:
            self.on_release()


def kind_on_gpu(ptr: int) -> str:
    """The kind of foreign memory that a GPU uses. If the driver does not know it, "device"."""
    kind = locate(ptr)[0]
    return "device" if kind == "host" else kind


class Buffer(BufferBase, Closable):
    """Bytes in a block of memory, with a dtype and shape for export.

    An owned block is freed when its last buffer, slice and export have gone, in its stream's order.
    A method that is given no stream uses the buffer's own. A copy or fill marks the buffer as
    mark_used does, and its ordered argument means the same.

    It has no buffer protocol, since torch.asarray would read any such object as float32. Use view.
    """

    __slots__ = ("__weakref__", "_exported", "_reopened")
    _exported: object
    _reopened: Stream
    _stream: Stream

    def __init__(self, handle: Handle, nbytes: int, stream: Stream, kind: str) -> None:
        """Not for callers: use Pool.buffer, Pool.upload or Buffer.wrap."""
        self._nbytes, self._stream, self._kind = nbytes, stream, kind
        self._take_over(handle)

    def _take_over(self, handle: Handle) -> None:
        # If Ctrl-C comes between these two, both release the handle, and cupool refuses the second.
        self._handle = handle.value
        handle.value = 0

    @classmethod
    @keeps_no_view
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
        on_release is called and the reference to owner is dropped. kind is needed only for pageable
        memory on a GPU's stream.
        """
        ptr, nbytes, flag = integer(ptr, "ptr"), integer(nbytes, "nbytes"), ownership(owned)
        if owned and owner is not None and on_release is None:
            raise refusal("owned memory has no other owner; pass owned=False, or on_release")
        if kind is not None:
            choice(kind, "kind", KINDS)
        buffer = cls._foreign(ptr, nbytes, stream, flag, owner, on_release)
        buffer._kind = home_of(ptr)[0] or kind or (kind_on_gpu(ptr) if stream.native else "host")
        return buffer

    @classmethod
    @keeps_no_view
    def register(
        cls, memory: Memory, stream: Stream, *, on_release: Callable[[], object] | None = None
    ) -> "Buffer":
        """Pins host memory, such as an array, for the GPU.

        After the buffer has gone, the next synchronize or trim unpins the memory and calls
        on_release.
        """
        ptr, nbytes, view = sized_operand(memory, "memory", writable=True)
        if isinstance(memory, Buffer):
            view, items = memory.view(), (memory._dtype, memory.shape)
        else:
            items = dtypes.of_view(view)
        buffer = cls._foreign(ptr, nbytes, stream, _REGISTER, view, on_release)
        buffer._kind = "pinned" if stream.native else "host"
        buffer._items = items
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
        kind, gpu = locate(ptr)
        if kind == "device" and gpu != stream.device.ordinal:
            raise refusal(f"the memory is on GPU {gpu}, and the stream is not; pass one that is")
        on, out = stream._handle, Handle()
        if owner is None and on_release is None:
            check(raw.cupool_buffer_wrap(ptr, nbytes, on, flag, out), stream)
        else:
            keeper = _Keeper(owner)
            check(native().wrap(ptr, nbytes, on, flag, keeper, out), stream)
            keeper.on_release = on_release
        return cls(out, nbytes, stream, "host")

    @property
    def _dtype(self) -> DType:
        dtype: DType = self._items[0] if self._items else dtypes.BYTE
        return dtype

    def _layout(self) -> Layout:
        return Layout(self.ptr, self._dtype, self.shape, self._readonly)

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def dtype(self) -> str:
        """A name such as "float32"."""
        return self._dtype.name

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._items[1] if self._items else (self._nbytes,)
        return shape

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
        return self._reopen_stream() if self._stream.closed else self._stream

    def _reopen_stream(self) -> Stream:
        """Returns another object for the buffer's stream, once the caller has closed the first."""
        again: Stream | None = getattr(self, "_reopened", None)
        if again is None or again.closed:
            again = blank(Stream)
            check(raw.cupool_buffer_get_stream(self._handle, again._handle), self)
            self._reopened = again
        return again

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        check_not_paused(self.ptr)
        return ctypes.c_void_p(self.ptr)

    def _on(self, stream: AnyStream) -> Stream:
        return self.stream if stream is None else stream_for(stream, self)

    def _lead(self, other: Stream, wait: bool) -> Stream | None:
        """Puts the work so far on the buffer's stream before a copy on another stream.

        Returns the buffer's stream if its later work must then be made to wait for the copy.
        """
        own = self.stream
        if wait or not other.native or not own.native:
            self._wait()
            return None
        other.wait_stream(own)
        return own

    def _wait(self) -> None:
        """Waits for the buffer's stream, with an empty copy.

        Stream.synchronize would also free released pinned and managed memory, for which the driver
        waits for the whole GPU.
        """
        self.stream.copy(0, 0, 0)

    def _view(self, offset: int, nbytes: int) -> "Buffer":
        handle = Handle()
        check(raw.cupool_buffer_view(self._handle, offset, nbytes, handle), self)
        view = Buffer(handle, nbytes, self._stream, self._kind)
        view._readonly = self._readonly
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
        view._items = kind, sizes
        return view

    @builtin
    def copy_from(
        self, source: Memory, stream: AnyStream = None, *, wait: bool = True, ordered: bool = False
    ) -> None:
        """Copies a Buffer, or an array in host memory, to the start of this one."""

    @builtin
    def copy_to(
        self,
        destination: Memory,
        stream: AnyStream = None,
        *,
        wait: bool = True,
        ordered: bool = False,
    ) -> None:
        """Copies all of this buffer to the start of the destination."""

    @builtin
    def tobytes(self, stream: AnyStream = None, *, ordered: bool = False) -> bytes:
        """Waits for the stream, and returns a copy of the bytes."""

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

    def mark_exported(self) -> None:
        """Says that any stream may use the memory, so that its free follows the whole GPU.

        DLPack, the array interfaces and view do this themselves. Call it when you hand the address
        to a library whose streams you do not know.
        """
        check(raw.cupool_buffer_mark_exported(self._handle), self)

    def _export(self) -> Handle:
        """Returns a handle for a consumer, which may use the memory on streams of its own."""
        check_not_paused(self.ptr)
        self.mark_exported()
        return self._share()

    def detach(self) -> int:
        """Closes the buffer, and returns its memory as a raw block for cupool.free.

        The buffer must be the memory's only owner, with no slice or export alive.
        """
        ptr = ctypes.c_uint64()
        check(raw.cupool_buffer_detach(self._handle, ptr), self)
        self._handle = 0
        return ptr.value

    @builtin
    def close(self, stream: AnyStream = None) -> None:
        """Releases the buffer without waiting. With a stream, the free follows its work too."""

    def view(self) -> memoryview:
        """Waits for the stream, and gives the bytes of memory that the CPU can touch."""
        if self._kind == "device":
            raise BufferError("the CPU cannot touch a device buffer; use copy_to or tobytes")
        exporter: Any = Exporter()
        exporter._holder, exporter._readonly = dlpack.keep_alive(self._export()), self._readonly
        exporter._address, exporter._nbytes = self.ptr, self._nbytes
        self._wait()
        return memoryview(exporter)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._kind == "device":
            raise AttributeError("a device buffer has no __array_interface__")
        return {**array_interface.describe(self._dtype, self.shape), "data": self.view()}

    def __array__(self, *args: object, **kwargs: object) -> Any:
        """NumPy calls this if __array_interface__ fails. Otherwise it makes an array of objects."""
        raise TypeError(f"the CPU cannot touch a {self._kind} buffer; use copy_to or tobytes")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._kind == "host":
            raise AttributeError("a buffer of pageable memory has no __cuda_array_interface__")
        if not self._dtype.typestr:
            raise AttributeError(f"__cuda_array_interface__ has no {self.dtype}; use DLPack")
        entries, stream = array_interface.describe(self._dtype, self.shape), self.stream
        address = for_export(self._layout()).ptr
        # A consumer keeps only a reference to this object, and never says when it has finished. So
        # the memory and the stream must last as long as the object does, even after close.
        self._exported = dlpack.keep_alive(self._export()), stream._share()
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

        layout, handle = for_export(buffer._layout()), buffer._export()
        if to_cpu:
            buffer._wait()
        else:
            buffer._order_consumer(stream)
        return dlpack.make_capsule(handle, layout, place, versioned=versioned, copied=copied)

    def _copy_for_export(self, to_cpu: bool) -> "Buffer":
        device = Device("host") if to_cpu else self.device
        copy = device.pool.empty(self.shape, self.dtype, None if to_cpu else self.stream)
        self.copy_to(copy)
        return copy

    def _order_consumer(self, stream: int | None) -> None:
        """Makes a DLPack consumer's stream wait for the buffer's, and the free wait for it."""
        if stream == 0:
            raise refusal("stream 0 is ambiguous in DLPack; pass 1 for the legacy stream, or None")
        if stream == dlpack.NO_STREAM:
            return
        consumer = stream_for(LEGACY_STREAM if stream is None else stream, self)
        if consumer.native != self.stream.native:
            consumer.wait_stream(self.stream)
            self.mark_used(consumer, ordered=True)
        elif stream == PER_THREAD_STREAM:
            # Every thread's default stream has this one value, so the two may still differ.
            self.mark_used(consumer)

    def __repr__(self) -> str:
        state = "closed " if self.closed else ""
        return f"<{state}cupool.Buffer of {self.dtype}{list(self.shape)}, {self._kind}>"


provide(buffer_type=Buffer)
