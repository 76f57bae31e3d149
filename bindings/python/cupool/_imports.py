"""Importing another library's array, with no copy. The buffer keeps the producer alive."""

from typing import Any

from . import raw
from ._blocks import home_of, locate
from ._buffer import Buffer, kind_on_gpu
from ._device import Device, device_count
from ._errors import integer, refusal
from ._interop import array_interface, dlpack, dtypes
from ._interop.layout import Layout
from ._interop.operands import keeps_no_view
from ._interop.streams import AnyStream
from ._stream import Stream, stream_for


def _borrow(layout: Layout, stream: Stream, kind: str, owner: object) -> Buffer:
    nbytes, ptr = dtypes.size_of(layout.dtype, layout.shape), integer(layout.ptr, "ptr")
    buffer = Buffer._foreign(ptr, nbytes, stream, raw.CUPOOL_BORROWED, owner)
    buffer._kind = home_of(ptr)[0] or kind
    buffer._items, buffer._readonly = (layout.dtype, layout.shape), layout.readonly
    buffer.mark_used(stream)
    return buffer


def _stream_on(device: Device, stream: AnyStream) -> Stream:
    return stream_for(0 if stream is None else stream, device)


def _device_of(ptr: int) -> Device:
    if (ordinal := home_of(ptr)[1]) is None:
        device_count()  # starts the driver, which only the producer may have used so far
        ordinal = max(locate(ptr)[1], 0)
    return Device(ordinal)


@keeps_no_view
def from_dlpack(array: Any, stream: AnyStream = None) -> Buffer:
    """Borrows an array's memory, usable in the order of a stream: by default its device's own."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"array must have __dlpack__, and a {type(array).__name__} does not")
    device_type, ordinal = array.__dlpack_device__()
    if device_type not in dlpack.KINDS:
        raise refusal(f"the array is on DLPack device type {device_type}; pass a CPU or CUDA one")
    kind = dlpack.KINDS[device_type]
    on_gpu = kind in ("device", "managed")
    if on_gpu and ordinal < 0:
        raise refusal(f"the array is on GPU {ordinal}, which is none; check its library")
    on = stream if isinstance(stream, Stream) else None
    on = on or _stream_on(Device(ordinal if on_gpu else "host"), stream)
    if kind == "device" and on.device.ordinal != ordinal:
        raise refusal(f"the array is on GPU {ordinal}, and the stream is not; pass one that is")
    capsule = dlpack.ask_for_capsule(array, **({"stream": on.native} if on_gpu else {}))
    layout = dlpack.read_capsule(capsule, device_type, ordinal)
    # Pinned memory is exported as the CPU's. If it is cupool's, its own device orders its use.
    if stream is None and not on_gpu and (home := home_of(layout.ptr)[1]) is not None:
        on = _stream_on(Device(home), None)
    # If _borrow fails, the capsule must stay unconsumed so that its producer still frees it. So the
    # buffer's owner is an empty list, which gets the consumed capsule afterwards.
    owners: list[object] = []
    buffer = _borrow(layout, on, kind, owners)
    owners.append(dlpack.consume(capsule))
    return buffer


@keeps_no_view
def from_cuda_array(
    array: Any, stream: AnyStream = None, *, device: Device | None = None
) -> Buffer:
    """Borrows what has __cuda_array_interface__, usable in the order of a stream.

    The interface does not name its GPU. That is the stream's, or else device, or else the one that
    the memory is on, which the driver is asked for. An empty array is on GPU 0.
    """
    layout, producer = array_interface.read_cuda_array(array)
    ptr = integer(layout.ptr, "ptr")
    on = stream if isinstance(stream, Stream) else _stream_on(device or _device_of(ptr), stream)
    if producer is not None and producer != on.native:
        on.wait_stream(producer)
    return _borrow(layout, on, kind_on_gpu(ptr), array)
