"""Hands a received tensor over from PyTorch's count of references to cupool's hold.

PyTorch's sender keeps a tensor until a counter in shared memory says that the receiver has dropped
it. A receiver that is killed never says so. Once a tensor has arrived, cupool's hold keeps its
memory and ends with the receiver, so the counter is given back at once.
"""

import functools
from collections.abc import Callable
from typing import Any

# No shared memory can have this name, and PyTorch passes over a counter that it cannot open.
_NO_COUNTER = b"/cupool/none"


def _receive(torch: Any, original: Callable[..., Any], *arguments: Any) -> Any:
    device, handle, nbytes, offset, counter, counter_offset, event, has_event = arguments
    try:
        # The sender may destroy its event once it has the counter back, so no stream can wait.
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
