"""DLPack and the array interfaces, with NumPy and with cupool itself."""

import ctypes
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import cupool


def need_versioned_dlpack():
    if np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("the rest needs NumPy 2.1")


def test_host_memory_is_numpys_with_no_copy_and_outlives_close(rig):
    pool = cupool.Pool(rig.device, kind="pinned")
    for export in (np.from_dlpack, np.asarray, lambda each: np.asarray(each.view()).view("f4")):
        with pool.upload(np.arange(6, dtype="f4").reshape(2, 3)) as buffer:
            array = export(buffer)
            assert array.ctypes.data == buffer.ptr
        del buffer
        assert pool.stats().live_bytes == 24
        assert array.dtype == "f4" and array.ravel().tolist() == [0, 1, 2, 3, 4, 5]
        del array
        assert pool.stats().live_bytes == 0


def test_the_cpu_gets_device_memory_only_as_a_copy(on_gpu):
    buffer = on_gpu.pool.upload(np.arange(3))
    with pytest.raises(BufferError, match="cannot touch"):
        buffer.view()
    with pytest.raises((TypeError, BufferError), match="cannot touch"):
        np.asarray(buffer)
    with pytest.raises(BufferError, match="copy it there"):
        buffer.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="stream 0"):
        buffer.__dlpack__(stream=0)
    need_versioned_dlpack()
    assert np.from_dlpack(buffer, device="cpu").tolist() == [0, 1, 2]


def test_an_import_keeps_its_producer_until_it_goes(on_host):
    array = np.arange(6, dtype="i2").reshape(3, 2)[1:]
    alive, address = weakref.ref(array), array.ctypes.data
    buffer = cupool.from_dlpack(array)
    del array
    assert (buffer.ptr, buffer.dtype, buffer.shape) == (address, "int16", (2, 2))
    assert alive() is not None and buffer.format() == "2, 3, 4, 5"
    buffer.close()
    assert alive() is None


def test_an_import_is_refused_or_stays_read_only(on_host):
    matrix = np.zeros((3, 3))
    with pytest.raises(ValueError, match="not contiguous"):
        cupool.from_dlpack(matrix.T)
    with pytest.raises(TypeError, match="__dlpack__"):
        cupool.from_dlpack(b"bytes")
    need_versioned_dlpack()
    matrix.flags.writeable = False
    buffer = cupool.from_dlpack(matrix)
    with pytest.raises(ValueError, match="destination is read-only"):
        buffer[:8].fill(1)
    assert buffer.view().readonly and not np.from_dlpack(buffer).flags.writeable


def test_a_legacy_producer_is_read(rig):
    buffer = rig.pool.upload(np.arange(3, dtype="f8"))
    legacy = SimpleNamespace(
        __dlpack__=lambda stream=None: buffer.__dlpack__(stream=stream),
        __dlpack_device__=buffer.__dlpack_device__,
    )
    assert '"dltensor"' in repr(legacy.__dlpack__())
    assert cupool.from_dlpack(legacy).format() == "0, 1, 2"


def test_unconsumed_capsules_free_once_each(rig):
    capsules = [
        rig.pool.buffer(8).__dlpack__(max_version=(i % 2, 0), stream=-1) for i in range(10_000)
    ]
    assert rig.pool.stats().live_blocks == 10_000
    del capsules
    assert rig.pool.stats().free_count == 10_000


@pytest.mark.parametrize(("name", "offset"), [(b"dltensor", 56), (b"dltensor_versioned", 16)])
def test_a_deleter_runs_on_a_bare_thread(rig, name, offset):
    capsule = rig.pool.buffer(8).__dlpack__(max_version=(int(offset == 16), 0))
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), b"used")
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    deleter = ctypes.c_void_p.from_address(tensor + offset)
    assert libc.pthread_create(ctypes.byref(thread), None, deleter, ctypes.c_void_p(tensor)) == 0
    assert libc.pthread_join(thread, None) == 0
    del capsule
    assert rig.pool.stats().free_count == 1


def test_a_held_consumer_reads_the_original_bytes(on_gpu, gate):
    pool, a, b = on_gpu.pool, on_gpu.a, on_gpu.b
    result = pool.buffer(4096, b)
    buffer = pool.buffer(4096, a)
    buffer.fill(1, wait=False)
    gate.hold(b)
    capsule = buffer.__dlpack__(stream=b.native)
    # The consumer's own copy, of which cupool knows nothing.
    gate.call("cuMemcpyAsync", 4000, result.ptr, buffer.ptr, 4096, b.native)
    del capsule, buffer
    pool.buffer(4096, a).fill(2)
    gate.open()
    assert result.tobytes() == bytes([1]) * 4096


@pytest.mark.parametrize("load", [cupool.from_dlpack, cupool.from_cuda_array])
def test_a_consumer_comes_after_the_producers_work(on_gpu, gate, load):
    buffer = on_gpu.pool.upload(bytes(64), on_gpu.a)
    buffer.mark_used(on_gpu.b)
    gate.hold(on_gpu.a)
    buffer.fill(5, wait=False)
    borrowed = load(buffer, on_gpu.b)
    assert borrowed.ptr == buffer.ptr
    buffer.close()
    gate.open_soon()
    assert borrowed.tobytes() == bytes([5]) * 64


def test_the_cuda_array_interface_is_version_3(on_gpu):
    with on_gpu.pool.empty((2, 3), "float32") as buffer:
        interface = buffer.__cuda_array_interface__
        assert interface == {
            "version": 3,
            "shape": (2, 3),
            "typestr": "<f4",
            "strides": None,
            "data": (buffer.ptr, False),
            "stream": 1,
        }
    assert on_gpu.pool.stats().live_bytes == 24
    for words, change in {
        "not contiguous": {"strides": (4, 8)},
        "typestr": {"typestr": ">f4"},
        "stream 0": {"stream": 0},
        "shape": {"shape": (-1,)},
        "past the end": {"shape": (7,)},
    }.items():
        with pytest.raises(ValueError, match=words):
            cupool.from_cuda_array(SimpleNamespace(__cuda_array_interface__=interface | change))
    del buffer
    assert on_gpu.pool.stats().live_bytes == 0
    assert not hasattr(cupool.Device("host").pool.buffer(1), "__cuda_array_interface__")


def test_an_import_of_our_own_memory_keeps_its_kind_and_device(gpu):
    for kind in ("device", "pinned", "managed"):
        buffer = cupool.Pool(gpu, kind=kind).upload(b"abcd")
        for load in (cupool.from_dlpack, cupool.from_cuda_array):
            back = load(buffer)
            assert (back.kind, back.device, back.tobytes()) == (kind, gpu, b"abcd")


def test_a_closed_import_does_not_hold_its_producers_room(on_gpu):
    pool = cupool.Pool(on_gpu.device, limit=1000)
    with pool.buffer(600) as buffer:
        cupool.from_dlpack(buffer).close()
    assert pool.buffer(600).nbytes == pool.stats().live_bytes


def test_a_view_is_whole_in_a_finalizer_of_its_cycle(on_host):
    seen = []

    class Owner:
        def __del__(self):
            seen.append((on_host.pool.upload(b"else"), bytes(self.view)))

    view = on_host.pool.upload(b"mine").view()
    owner = Owner()
    owner.view, owner.cycle = view, owner
    del owner, view
    gc.collect()
    assert seen[0][1] == b"mine"
