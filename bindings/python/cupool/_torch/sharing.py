"""Keeps a killed receiver from leaking the tensors that it was sent.

PyTorch's sender keeps a tensor until the receiver lowers a counter in shared memory, which a killed
receiver never does. cupool keeps a sent block alive by itself, and lets go when the receiver dies.
So the counter is lowered as soon as cupool holds the block:

- Under multiprocessing, the sender lowers it at once, and sends in its place a descriptor that is
  tied to the pipe. The handle stays, since PyTorch's receiver finds a storage that it has by that.
- A program that calls reduce_tensor itself may pass the result to several receivers, by means that
  are unknown here. Each lowers the counter when the tensor arrives.
"""

import contextlib
import ctypes
import functools
from typing import Any

from .._channels import current_channel
from .._device import Device
from .._errors import Error
from .._sharing import receive_buffer
from .._stream import Stream

# No shared memory can have this name, and PyTorch passes over a counter that it cannot open.
_NO_COUNTER = b"/cupool/none"
# In a counter's name, a tied descriptor follows this. Its offset is then the GPU's ordinal.
_TIED = b"/cupool/tied/"
# This is room for a descriptor, or for the message that says why there is none.
_MAX_HANDLE_BYTES = 4096


@functools.cache
def _idle_stream(ordinal: int) -> Stream:
    """It has no work, so a synchronize at once gives back a buffer that was closed on it."""
    return Stream(Device(ordinal), non_blocking=True)


def install(torch: Any, allocator: ctypes.CDLL) -> None:
    """Wraps the three methods by which PyTorch sends a storage, opens it, and counts it as read."""
    storage = torch.UntypedStorage
    share, open_shared = storage._share_cuda_, storage._new_shared_cuda
    lower_counter = storage._release_ipc_counter_cuda
    send_tied = allocator.cupool_torch_send_tied
    number, size = ctypes.c_int, ctypes.c_size_t
    send_tied.argtypes = [ctypes.c_void_p, number, number, ctypes.c_char_p, size]
    send_tied.restype = size

    def send(self: Any) -> Any:
        device, handle, nbytes, offset, counter, counter_offset, event, _ = shared = share(self)
        if not handle or (channel := current_channel()) is None:
            return shared
        lower_counter(counter, counter_offset)
        tied = ctypes.create_string_buffer(_MAX_HANDLE_BYTES)
        # The receiver does not ask for an empty storage.
        length = send_tied(self.data_ptr(), device, channel, tied, len(tied)) if nbytes else 0
        return device, handle, nbytes, offset, _TIED + tied.raw[:length], device, event, False

    def open_uncounted(device: int, handle: bytes, nbytes: int, offset: int) -> Any:
        return open_shared(device, handle, nbytes, offset, _NO_COUNTER, 0, b"", False)

    def receive(*shared: Any) -> Any:
        device, handle, nbytes, offset, counter, counter_offset, event, has_event = shared
        if counter.startswith(_TIED):
            return open_uncounted(device, counter.removeprefix(_TIED), nbytes, offset)
        try:
            # PyTorch would make a stream wait for the sender's event. But the sender may destroy
            # that once the counter is lowered, so wait for it now, on the host.
            if has_event:
                torch.cuda.Event.from_ipc_handle(device, event).synchronize()
            return open_uncounted(device, handle, nbytes, offset)
        finally:
            lower_counter(counter, counter_offset)

    def receive_again(counter: bytes, counter_offset: int) -> None:
        """PyTorch calls this in place of receive if this process has the storage already."""
        if not counter.startswith(_TIED):
            lower_counter(counter, counter_offset)
            return
        # The storage is good even if this fails, as it does when the sender has died.
        with contextlib.suppress(Error):
            stream = _idle_stream(counter_offset)
            receive_buffer(counter.removeprefix(_TIED), stream).close()
            stream.synchronize()

    storage._share_cuda_ = send
    storage._new_shared_cuda = staticmethod(receive)
    storage._release_ipc_counter_cuda = staticmethod(receive_again)
