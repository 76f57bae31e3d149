"""As much of Numba as its allocator meets, for the simulated driver, where Numba cannot run."""

import contextlib
import weakref
from types import SimpleNamespace

import cupy  # noqa: F401 (it starts the driver, and makes a context current)


class _Manager:
    def __init__(self, context):
        self.context = context

    def defer_cleanup(self):
        return contextlib.nullcontext()

    def reset(self):
        pass


class _Pointer:
    def __init__(self, context, pointer, size, finalizer):
        self.device_pointer_value = pointer.value
        weakref.finalize(self, finalizer)


class _Context:
    device = SimpleNamespace(id=0)

    def memalloc(self, size):
        return self.manager.memalloc(size)

    def reset(self):
        self.manager.reset()


_context = _Context()
cuda = SimpleNamespace(
    HostOnlyCUDAMemoryManager=_Manager,
    MemoryPointer=_Pointer,
    current_context=lambda: _context,
    defer_cleanup=lambda: _context.manager.defer_cleanup(),
    list_devices=list,
    set_memory_manager=lambda kind: setattr(_context, "manager", kind(context=_context)),
)
