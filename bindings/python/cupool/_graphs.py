"""Heaps that graphs share."""

from . import raw
from ._device import Device
from ._errors import check
from ._ffi.handle import Handle, Resource, blank, require
from ._interop.streams import AnyStream
from ._stream import stream_for


class GraphHeap(Resource):
    """Memory for the temporaries of a device's graphs, which must never run at the same time.

    The memory is kept until this object is closed and all of those graphs are destroyed.
    """

    __slots__ = ("_device",)

    def __init__(self, device: Device) -> None:
        # The caller may close their own object for the device.
        self._device = blank(Resource)
        self._device._handle = require(device, Device, "device")._share()
        self._handle = Handle()
        check(raw.cupool_graph_heap_create(0, self._handle))

    def close(self) -> None:
        """Releases the heap. Its graphs can still be launched."""
        super().close()
        self._device.close()

    def join(self, stream: AnyStream) -> None:
        """Makes the capture under way on the stream allocate from this heap.

        Call it before the capture's first allocation. Capture all of the graphs on one stream.
        """
        heap, ours = self.handle, stream_for(stream, self._device)
        check(raw.cupool_graph_heap_join(heap, ours.handle), self)
