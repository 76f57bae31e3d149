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
UntypedStorage, autograd = mock.Mock(), mock.MagicMock()
autograd.set_multithreading_enabled().__exit__.return_value = False
_C = mock.Mock(_GLIBCXX_USE_CXX11_ABI=True)


def act(verb, a=0, b=0, c=0):
    """Calls the installed allocator; see c10_cuda.cpp."""
    result = ctypes.c_uint64()
    numbers = map(ctypes.c_uint64, (a, b, c))
    if failure := _library.stand_in_act(verb.encode(), *numbers, ctypes.byref(result)):
        raise RuntimeError(failure.decode())
    return result.value
