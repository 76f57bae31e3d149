"""Arrays at their edges: failed calls, odd addresses, registrations and foreign memory."""

import ctypes
import io
import mmap
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import cupool

MIB = 1 << 20


def as_cuda_array(ptr, nbytes):
    interface = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (ptr, False)}
    return SimpleNamespace(__cuda_array_interface__=interface)


@pytest.mark.parametrize(
    "present", [lambda m: m, lambda m: memoryview(m)[8:], lambda m: np.frombuffer(m, "u1")]
)
def test_a_failed_call_keeps_no_view(rig, present):
    pool, closed = cupool.Pool(rig.device, limit=1000), cupool.Stream(rig.device)
    small, scope = pool.buffer(16), pool.scope()
    closed.close()
    for call in (
        lambda m: pool.upload(present(m)),
        lambda m: pool.upload(present(m), tag=5),
        lambda m: small.copy_from(present(m)),
        lambda m: small.copy_to(present(m), closed),
        lambda m: rig.a.copy(small, present(m)),
        lambda m: rig.a.copy(present(m), "text"),
        lambda m: rig.a.copy_2d(small, 16, present(m), 16, 16, 2),
        lambda m: rig.a.copy_batch([(present(m), small), (small, present(m))]),
        lambda m: rig.a.fill(present(m), 1, width=3),
        lambda m: rig.a.format(present(m), "int8", MIB + 1),
        lambda m: closed.prefetch(present(m), "host"),
        lambda m: cupool.advise(present(m), "hot"),
        lambda m: scope.upload(present(m)),
        lambda m: scope.upload_batch([present(m), present(m)]),
        lambda m: cupool.Buffer.register(present(m), closed),
        lambda m: cupool.Buffer.wrap(8, 8, closed, owned=False, owner=present(m)),
        lambda m: cupool.from_dlpack(present(m), closed),
        lambda m: cupool.from_cuda_array(present(m)),
        lambda m: cupool.import_pool(rig.device, present(m), 0),
        lambda m: cupool.import_buffer(pool, present(m)),
    ):
        # Closing the mapping raises BufferError in place of these, if a view is left.
        with pytest.raises((cupool.Error, TypeError)), mmap.mmap(-1, MIB) as mapped:
            call(mapped)
    assert pool.stats().live_bytes == 16


@pytest.mark.parametrize(
    ("dtype", "offset"), [("float32", 6), ("int16", 1), ("float64", 4), ("complex128", 8)]
)
def test_a_misaligned_buffer_is_read_but_not_exported(rig, dtype, offset):
    values = np.arange(4).astype(dtype)
    cast = rig.pool.upload(bytes(offset) + values.tobytes())[offset:].cast(dtype)
    assert cast.tobytes() == values.tobytes()
    exports = [cast.__dlpack__, lambda: cast.__dlpack__(max_version=(1, 0), copy=False)]
    exports += [lambda: cupool.from_cuda_array(cast)] * (cast.kind == "device")
    for export in exports:
        with pytest.raises(BufferError, match=f"not aligned for {dtype}: its address is"):
            export()
    assert cupool.from_dlpack(rig.pool.upload(cast)).tobytes() == values.tobytes()
    assert cast.__dlpack__(copy=True) and cast[: -values.itemsize].cast("uint8").__dlpack__()


@pytest.mark.parametrize("nbytes", [32 << 10, MIB, 16 * MIB])
@pytest.mark.parametrize("part", [slice(0, 1000), slice(-1000, None), slice(None)], ids=repr)
def test_an_array_copies_after_a_part_of_it_was_registered(on_gpu, nbytes, part):
    array, right = np.arange(nbytes // 4, dtype="u4"), np.arange(nbytes // 4)
    with cupool.Buffer.register(array[part], on_gpu.a):
        if part.stop:
            with pytest.raises(cupool.ArgumentError, match="4000 bytes that are registered"):
                on_gpu.pool.upload(array)
    buffer = on_gpu.pool.upload(array)
    array[:] = 0
    buffer.copy_to(array)
    assert np.array_equal(array, right) and cupool.from_dlpack(array).nbytes == nbytes
    on_gpu.a.synchronize()


def test_the_driver_says_what_kind_foreign_memory_is(on_gpu, gate):
    for kind, (allocate, version, *flags), free in [
        ("device", ("cuMemAlloc", 3020), ("cuMemFree", 3020)),
        ("managed", ("cuMemAllocManaged", 6000, 1), ("cuMemFree", 3020)),
        ("pinned", ("cuMemHostAlloc", 2020, 0), ("cuMemFreeHost", 2000)),
    ]:
        ptr = ctypes.c_uint64()
        gate.call(allocate, version, ctypes.addressof(ptr), 64, *flags)
        with (
            cupool.from_cuda_array(as_cuda_array(ptr.value, 64)) as imported,
            cupool.Buffer.wrap(ptr.value, 64, on_gpu.a, owned=False) as wrapped,
        ):
            assert (imported.kind, wrapped.kind, imported.device) == (kind, kind, on_gpu.device)
        gate.call(*free, ptr.value)


def test_the_driver_says_which_gpu_foreign_memory_is_on(two_gpus, child):
    code = """
        import ctypes, os, types, cupool

        driver = ctypes.CDLL(os.environ["CUPOOL_DRIVER"])
        context, ptr = ctypes.c_void_p(), ctypes.c_void_p()
        assert not driver.cuInit(0)
        assert not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1)
        assert not driver.cuCtxSetCurrent(context)
        assert not driver.cuMemAlloc(ctypes.byref(ptr), ctypes.c_size_t(8))
        interface = {"version": 3, "shape": (4,), "typestr": "|u1", "data": (ptr.value + 4, False)}
        array = types.SimpleNamespace(__cuda_array_interface__=interface)
        buffer = cupool.from_cuda_array(array)
        print(buffer.device.ordinal, buffer.__dlpack_device__()[1])
        first = cupool.Device(0)
        for call in (
            lambda: cupool.from_cuda_array(array, device=first),
            lambda: cupool.from_cuda_array(array, first.stream),
            lambda: cupool.Buffer.wrap(ptr.value, 8, first.stream, owned=False),
        ):
            try:
                call()
            except cupool.ArgumentError as error:
                print("on GPU 1" in str(error))
    """
    assert child(code).split() == ["1", "1", "True", "True", "True"]


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (0,), (2, 0)], ids=repr)
@pytest.mark.parametrize("dtype", ["complex64", "complex128", "bfloat16", "float16", "bool"])
def test_a_view_gives_bytes_and_numpy_gets_the_dtype_and_shape(on_host, dtype, shape):
    buffer = on_host.pool.empty(shape, dtype)
    data, file = bytes(each % 2 for each in range(buffer.nbytes)), io.BytesIO()
    assert io.BytesIO(data).readinto(buffer.view()) == file.write(buffer.view()) == len(data)
    assert file.getvalue() == bytes(buffer) == data
    if dtype == "bfloat16":
        with pytest.raises(TypeError, match="bfloat16"):
            np.asarray(buffer)
        return
    array = np.asarray(buffer)
    assert (array.dtype.name, array.shape, array.tobytes()) == (dtype, shape, data)


class Tensor:
    """Has DLPack and no buffer protocol, as PyTorch's tensors do."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_copies_take_a_tensor_in_host_memory_and_let_it_go(rig):
    array, other = np.arange(12, dtype="f4").reshape(3, 4), np.zeros(12, "f4")
    references = sys.getrefcount(array)
    buffer = rig.pool.upload(Tensor(array))
    assert (buffer.dtype, buffer.shape, buffer.tobytes()) == ("float32", (3, 4), array.tobytes())
    buffer.copy_from(Tensor(array[2]))
    buffer.copy_to(Tensor(other))
    assert other.tolist() == [8, 9, 10, 11, *range(4, 12)]
    assert rig.pool.upload(Tensor(array[:0])).shape == (0, 4)
    with pytest.raises(cupool.ArgumentError, match="contiguous"):
        rig.pool.upload(Tensor(array.T))
    assert sys.getrefcount(array) == references


def test_copies_refuse_a_tensor_on_the_gpu_with_the_remedy(gpu):
    with pytest.raises(TypeError, match=r"source is a Tensor outside host memory.*from_dlpack"):
        gpu.pool.upload(Tensor(gpu.pool.buffer(4)))


@pytest.mark.parametrize(("dtype", "code"), [("float8_e4m3fn", 10), ("float8_e5m2", 12)])
def test_8_bit_floats_cross_dlpack(on_host, dtype, code):
    buffer = on_host.pool.upload(b"abcdef").cast(dtype, (2, 3))
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = buffer.__dlpack__()
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    assert ctypes.string_at(tensor + 20, 4) == bytes([code, 8, 1, 0])
    for back in (cupool.from_dlpack(buffer), on_host.pool.upload(Tensor(buffer))):
        assert (back.dtype, back.shape, back.tobytes()) == (dtype, (2, 3), b"abcdef")


def test_a_buffer_has_no_buffer_protocol(on_host):
    """torch.asarray reads whatever has it as float32."""
    buffer = on_host.pool.upload(np.eye(2, dtype="i4"))
    assert not hasattr(buffer, "__buffer__")
    for consume in (memoryview, bytearray, io.BytesIO().write, np.frombuffer):
        with pytest.raises(TypeError):
            consume(buffer)


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_a_registered_buffer_keeps_its_dtype_and_shape(on_host, dtype):
    buffer = on_host.pool.empty((2, 3), dtype)
    with cupool.Buffer.register(buffer, on_host.a) as registered:
        assert (registered.ptr, registered.dtype, registered.shape) == (buffer.ptr, dtype, (2, 3))


def test_an_array_from_a_view_outlives_close(on_host):
    with on_host.pool.upload(b"mine") as buffer:
        array = np.frombuffer(buffer.view(), "u1")
    assert (on_host.pool.upload(b"else").tobytes(), array.tobytes()) == (b"else", b"mine")


@pytest.mark.parametrize(("name", "offset"), [(b"dltensor", 0), (b"dltensor_versioned", 32)])
def test_an_empty_export_has_a_null_address(rig, name, offset):
    whole = rig.pool.buffer(16)
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for empty in (whole[4:4], whole[16:], whole[3:3].cast("float32", (2, 0))):
        capsule = empty.__dlpack__(max_version=(int(offset > 0), 0))
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        assert empty.ptr and ctypes.c_uint64.from_address(tensor + offset).value == 0
