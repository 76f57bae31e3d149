"""Keeps a killed receiver from leaking the tensors that it was sent.

PyTorch's sender keeps a tensor until the receiver lowers a counter in shared memory, which a killed
receiver never does. cupool keeps a received block alive by itself, and lets go when the receiver
dies. So this lowers PyTorch's counter as soon as the tensor has arrived.
"""

import functools
from collections.abc import Callable
from typing import Any

# No shared memory can have this name, and PyTorch passes over a counter that it cannot open.
_NO_COUNTER = b"/cupool/none"


def _receive(torch: Any, original: Callable[..., Any], *arguments: Any) -> Any:
    device, handle, nbytes, offset, counter, counter_offset, event, has_event = arguments
    try:
        # PyTorch would make a stream wait for the sender's event. But the sender may destroy that
        # once the counter is lowered, so wait for it now, on the host.
        if has_event:
            torch.cuda.Event.from_ipc_handle(device, event).synchronize()
        return original(device, handle, nbytes, offset, _NO_COUNTER, 0, event, False)
    finally:
        torch.UntypedStorage._release_ipc_counter_cuda(counter, counter_offset)


def install(torch: Any) -> None:
    storage = torch.UntypedStorage
    storage._new_shared_cuda = staticmethod(
        functools.partial(_receive, torch, storage._new_shared_cuda)
    )
