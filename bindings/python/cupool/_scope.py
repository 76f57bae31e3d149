"""Scopes."""

import ctypes
from collections.abc import Iterable

from . import raw
from ._blocks import block_info, free
from ._buffer import Buffer
from ._errors import Error, check, integer
from ._ffi.handle import Handle, Resource, blank
from ._interop.operands import Memory, common_size, keeps_no_view, operand, sized_operand
from ._labels import note_line
from ._stream import Stream, words


class Scope(Resource):
    """Owns the temporaries of one operation, which are plain ints, and frees them when closed."""

    __slots__ = ("_kept", "_stream")

    def __init__(self, stream: Stream, kept: object) -> None:
        """Not for callers: use Pool.scope."""
        self._handle = Handle()
        self._kept = stream, kept
        self._stream = blank(Stream)
        self._stream._handle = stream._share()

    def alloc(self, nbytes: int) -> int:
        ptr = ctypes.c_uint64()
        note_line()
        check(raw.cupool_scope_alloc(self._handle, integer(nbytes, "nbytes"), ptr), self)
        return ptr.value

    @keeps_no_view
    def upload(self, source: Memory, nbytes: int | None = None) -> int:
        """Allocates a member and copies the source into it. With None it only allocates.

        Host memory is read before it returns, and up to 2 MiB goes without waiting for the GPU.
        """
        of, ptr = operand(0 if source is None else source, "source"), ctypes.c_uint64()
        size = common_size(of, of, nbytes)
        note_line()
        check(raw.cupool_scope_upload(self._handle, of.address, size, ptr), self)
        return ptr.value

    @keeps_no_view
    def upload_batch(self, sources: Iterable[Memory]) -> list[int]:
        """Uploads many ranges, packed into one block and one transfer for every 2 MiB."""
        ranges = [sized_operand(source, "a source") for source in sources]
        ptrs = words(each.address for each in ranges)
        sizes = words(each.nbytes for each in ranges)
        note_line()
        check(raw.cupool_scope_upload_batch(self._handle, ptrs, sizes, len(ranges), ptrs), self)
        return list(ptrs)

    def synchronize(self) -> None:
        check(raw.cupool_scope_synchronize(self._handle), self)

    def free(self, ptr: int) -> None:
        """Frees a member early."""
        note_line()
        check(raw.cupool_scope_free(self._handle, integer(ptr, "ptr")), self)

    def detach(self, ptr: int) -> int:
        """Moves a member out, as a raw block. It refuses part of a workspace or of a batch."""
        check(raw.cupool_scope_detach(self._handle, integer(ptr, "ptr")), self)
        return ptr

    def detach_buffer(self, ptr: int) -> Buffer:
        """Moves a member out, as an owned buffer."""
        nbytes = block_info(ptr).nbytes if ptr and self.handle else 0
        stream = blank(Stream)
        stream._handle, stream._borrowed = self._stream._share(), self._kept[0]
        self.detach(ptr)
        try:
            return Buffer.wrap(ptr, nbytes, stream, owned=True)
        except Error:
            free(ptr)
            raise

    def close(self) -> None:
        note_line()
        super().close()
        self._stream.close()
