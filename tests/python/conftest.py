"""Tests run on the driver that CUPOOL_DRIVER names, or else on a real GPU."""

import ctypes
import faulthandler
import gc
import importlib.util
import os
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import pytest

import cupool

# Other tests use these, in processes of their own.
collect_ignore = ["torch_stand_in", "under_torch"]

# Streams that share a hardware queue would be held by each other's gates.
os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@pytest.fixture(scope="session")
def gpu():
    try:
        return cupool.Device(0)
    except cupool.OutOfMemoryError:
        raise
    except cupool.Error as error:
        pytest.skip(f"there is no GPU, real or simulated: {error}")


@pytest.fixture
def simulator(gpu):
    if not os.environ.get("CUPOOL_DRIVER"):
        pytest.skip("it needs the simulated driver")


@pytest.fixture
def two_gpus(simulator, monkeypatch):
    """Gives two simulated GPUs to the processes that a test starts."""
    monkeypatch.setenv("CUPOOL_SIM_DEVICES", "2")


def rig_on(device):
    streams = [cupool.Stream(device, non_blocking=True) for _ in range(2)]
    return SimpleNamespace(device=device, pool=cupool.Pool(device), a=streams[0], b=streams[1])


@pytest.fixture
def on_gpu(gpu):
    return rig_on(cupool.Device(gpu.ordinal))


@pytest.fixture
def on_host():
    return rig_on(cupool.Device("host"))


@pytest.fixture(params=["on_gpu", "on_host"])
def rig(request):
    """A device with a new pool and two new non-blocking streams."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


class Gate:
    """Stalls streams until it is opened. A test that waits for one before then ends the run."""

    # The run's own stderr. What goes to pytest's captured one is lost when the watchdog exits.
    terminal = None

    def __init__(self, gpu):
        # Slow frees that earlier tests left would wait for a held stream. So would the end of a
        # released shareable pool, which is not due until the default stream has finished with it.
        gc.collect()
        gpu.stream.synchronize()
        cupool.Stream(gpu).synchronize()
        self.flag = gpu.pinned_pool.upload(bytes(4))
        self.word = self.flag.view()
        self.library = ctypes.CDLL(os.environ.get("CUPOOL_DRIVER") or "libcuda.so.1")
        self.call("cuCtxSetCurrent", 4000, gpu.native)

    def call(self, name, version, *arguments):
        """Calls the driver."""
        function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(arguments))()
        find = self.library.cuGetProcAddress_v2
        assert find(name.encode(), ctypes.byref(function), version, ctypes.c_uint64(1), None) == 0
        assert function(*arguments) == 0

    def hold(self, stream):
        faulthandler.dump_traceback_later(60, exit=True, file=self.terminal)
        self.call("cuStreamWaitValue32", 11070, stream.native, self.flag.ptr, 1, 0)

    def open(self):
        self.word[0] = 1
        faulthandler.cancel_dump_traceback_later()

    def open_soon(self):
        threading.Timer(0.1, self.open).start()


def pytest_configure():
    Gate.terminal = os.dup(2)


@pytest.fixture
def gate(gpu):
    made = Gate(gpu)
    yield made
    made.open()
    made.call("cuCtxSynchronize", 2000)


@pytest.fixture
def child():
    """Runs code in a new interpreter, which must succeed with nothing on stderr."""

    def run(code, *arguments, quiet=True):
        command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
        # Whichever child is the first to need PyTorch's allocator says so.
        noise = result.stderr.replace("cupool: building its allocator for this PyTorch, once\n", "")
        assert result.returncode == 0 and not (quiet and noise), result.stderr
        return result.stdout

    return run


@pytest.fixture
def run(gpu, child):
    """Runs code that needs a real GPU and some frameworks in a child, which must print "done"."""

    def with_frameworks(names, code):
        missing = [name for name in names.split() if not importlib.util.find_spec(name)]
        if missing or os.environ.get("CUPOOL_DRIVER"):
            pytest.skip(f"it needs a real GPU, and {names}")
        assert child(code, quiet=False).split()[-1:] == ["done"]

    return with_frameworks
