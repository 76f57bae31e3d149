"""Stands in for the torch package, in a folder that test_torch_allocator.py lays out."""

import ctypes
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

_HERE = Path(__file__).parent
_library = ctypes.CDLL(str(_HERE / "lib/libc10_cuda.so"))
_library.stand_in_act.restype = ctypes.c_char_p

__version__ = (_HERE / "version").read_text()
version = SimpleNamespace(cuda="13.0", git_version="")
cuda = SimpleNamespace(is_initialized=lambda: False)
autograd = mock.MagicMock()
autograd.set_multithreading_enabled().__exit__.return_value = False
_C = mock.Mock(_GLIBCXX_USE_CXX11_ABI=True)


def act(verb, a=0, b=0, c=0):
    """Calls the installed allocator; see c10_cuda.cpp."""
    result = ctypes.c_uint64()
    numbers = map(ctypes.c_uint64, (a, b, c))
    if failure := _library.stand_in_act(verb.encode(), *numbers, ctypes.byref(result)):
        raise RuntimeError(failure.decode())
    return result.value


class UntypedStorage:
    """The sharing of a storage on GPU 0, with its counters in a list."""

    counters = []  # noqa: RUF012

    def __init__(self, ptr):
        self.data_ptr = lambda: ptr

    def _share_cuda_(self):
        handle, size = ctypes.create_string_buffer(1024), ctypes.c_size_t()
        offset = act("share", self.data_ptr(), ctypes.addressof(handle), ctypes.addressof(size))
        self.counters.append(1)
        return 0, handle.raw[: size.value], 1, offset, b"/list", len(self.counters) - 1, b"", False

    @staticmethod
    def _new_shared_cuda(_device, handle, _nbytes, offset, *_):
        address = ctypes.cast(handle, ctypes.c_void_p).value
        return act("receive", address, len(handle)) + offset

    @staticmethod
    def _release_ipc_counter_cuda(name, index):
        if name == b"/list":
            UntypedStorage.counters[index] -= 1
