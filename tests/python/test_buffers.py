"""Buffers and their copies."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import cupool


def test_an_upload_keeps_its_dtype_and_shape(rig):
    for dtype in ("i1", "u2", "i8", "f2", "f4", "f8", "c8", "?"):
        array = np.arange(6).astype(dtype).reshape(2, 3)
        array.flags.writeable = False
        buffer = rig.pool.upload(array)
        assert (buffer.dtype, buffer.shape) == (array.dtype.name, (2, 3))
        assert buffer.tobytes() == array.tobytes()
    assert rig.pool.upload(np.float32(1.5)).format() == "1.5"
    swapped = rig.pool.upload(np.ones(2, ">f4"))
    assert (swapped.dtype, swapped.shape) == ("uint8", (8,))
    assert rig.pool.empty((2, 3), np.float16).cast("bfloat16", 6).nbytes == 12


def test_memory_that_would_be_misread_is_refused_by_name(rig):
    buffer, matrix = rig.pool.buffer(64), np.zeros((4, 4), "f4")
    for words, call in {
        "source is not contiguous": lambda: rig.pool.upload(matrix.T),
        "destination is not contiguous": lambda: buffer[:8].copy_to(matrix[:, 0]),
        "destination is read-only": lambda: buffer.copy_to(bytes(64)),
        "destination has 63 bytes": lambda: buffer.copy_to(bytearray(63)),
        "destination has 8 bytes": lambda: buffer[:8].copy_from(matrix),
        "source has 3 bytes": lambda: rig.a.copy(buffer, b"abc", 4),
        "source has 64 bytes": lambda: rig.a.copy_2d(buffer, 4, matrix, 16, 4, 5),
        "Python objects": lambda: rig.pool.upload(np.array([None])),
        "step is 2": lambda: buffer[::2],
        "is not 64 bytes": lambda: buffer.cast("float32", (3, 5)),
        "dtype is 'float128'": lambda: buffer.cast("float128"),
    }.items():
        with pytest.raises(cupool.ArgumentError, match=words):
            call()
    for call in (lambda: buffer.copy_from(5), lambda: rig.pool.upload("text"), lambda: buffer + 1):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(TypeError, match="address as an int"):
        rig.a.copy(buffer, np.uint64(buffer.ptr), 8)
    assert rig.pool.stats().live_blocks == 1


def test_slices_share_the_bytes_and_keep_them(rig):
    with rig.pool.upload(bytes(range(40))) as buffer:
        part, tail = buffer[16:32], buffer[-4:100]
        assert (part.ptr - buffer.ptr, len(part), len(buffer[9:3])) == (16, 16, 0)
        part[:4].fill(0x0102, width=2)
    assert part.tobytes()[:5] == bytes([2, 1, 2, 1, 20]) and tail.format() == "36, 37, 38, 39"
    del part, tail
    assert rig.pool.stats().live_bytes == 0


def test_rows_are_copied(rig):
    matrix, column = rig.pool.upload(np.arange(12, dtype="i4")), np.zeros(3, "i4")
    matrix.stream.copy_2d(column, 4, matrix[4:], 16, 4, 3)
    assert column.tolist() == [1, 5, 9]


def test_a_closed_buffer_says_so(rig):
    buffer = rig.pool.buffer(8)
    buffer.close(rig.b)
    buffer.close(rig.b)
    buffer.close()
    assert "closed" in repr(buffer) and rig.pool.stats().free_count == 1
    for use in (
        lambda: buffer.ptr,
        lambda: buffer[:1],
        buffer.tobytes,
        buffer.detach,
        buffer.__dlpack__,
        lambda: buffer.fill(0),
        lambda: rig.pool.upload(buffer),
    ):
        with pytest.raises(cupool.ClosedError, match="the buffer is closed"):
            use()


def test_it_passes_through_ctypes_as_a_pointer(on_host):
    buffer = on_host.pool.buffer(4)
    ctypes.CDLL(None).memset(buffer, 7, buffer.nbytes)
    assert buffer.tobytes() == bytes([7] * 4)


def test_ownership_goes_out_by_detach_and_in_by_wrap(rig):
    ptr, released = rig.pool.upload(b"abcd", rig.a).detach(), []
    cupool.Buffer.wrap(ptr, 4, rig.a, owned=False, on_release=lambda: released.append(1))
    with pytest.raises(cupool.Error, match="past the end"):
        cupool.Buffer.wrap(ptr, 5, rig.a, owned=False, on_release=lambda: released.append(2))
    rig.a.synchronize()
    gc.collect()
    assert (released, rig.pool.stats().live_bytes) == ([1], 4)
    assert cupool.Buffer.wrap(ptr, 4, rig.a, owned=True).tobytes() == b"abcd"
    assert rig.pool.stats().live_bytes == 0


def test_a_registered_array_is_kept_until_a_sync(on_gpu):
    array = np.zeros(1 << 16, "u4")
    alive = weakref.ref(array)
    with cupool.Buffer.register(array, on_gpu.a) as buffer:
        buffer.fill(3, width=4)
        assert (array[-1], buffer.kind, buffer.dtype) == (3, "pinned", "uint32")
    del array
    assert alive() is not None
    on_gpu.a.synchronize()
    assert alive() is None


def test_closing_on_a_stream_holds_the_memory_for_it(on_gpu, gate):
    buffer = on_gpu.pool.buffer(100, on_gpu.a)
    gate.hold(on_gpu.b)
    buffer.close(on_gpu.b.native)
    assert on_gpu.pool.stats().queued_bytes == 100


def test_a_temporary_arrives_intact_behind_a_held_stream(on_gpu, gate):
    buffer = on_gpu.pool.buffer(8 << 16, on_gpu.a)
    gate.hold(on_gpu.a)
    gate.open_soon()
    buffer.copy_from(np.arange(1 << 16), wait=False)
    litter = [np.full(1 << 16, -1) for _ in range(20)]
    assert buffer.tobytes() == np.arange(1 << 16).tobytes() != litter[0].tobytes()


def test_zero_bytes_work_everywhere(rig):
    assert rig.pool.alloc(0) == 0
    cupool.free(0)
    empty = rig.device.pinned_pool.upload(np.zeros((0, 3), "f4"))
    empty.fill(1)
    empty.copy_to(bytearray())
    assert (empty.tobytes(), empty.format(), len(empty.view()), bool(empty)) == (b"", "", 0, True)
    assert np.from_dlpack(empty).shape == np.asarray(empty).shape == (0, 3)
    assert cupool.from_dlpack(rig.pool.buffer(0)).nbytes == 0
    assert empty.detach() == 0


def test_sizes_pass_32_bits(on_gpu):
    size = (4 << 30) + 4096
    marks = [(1 << 31) - 2, (1 << 32) - 2, size - 4]
    copy = on_gpu.pool.buffer(size)
    with on_gpu.pool.buffer(size) as buffer:
        buffer.fill(9)
        for mark in marks:
            buffer[mark:].copy_from(bytes([1, 2, mark >> 28, 4]))
        copy.copy_from(buffer)
    for exported in (cupool.from_dlpack(copy), cupool.from_cuda_array(copy)):
        assert exported.shape == (size,)
        for mark in marks:
            assert exported[mark - 1 : mark + 4].tobytes() == bytes([9, 1, 2, mark >> 28, 4])
    del exported, copy
    on_gpu.device.stream.synchronize()
    on_gpu.pool.trim()


def test_a_copy_between_buffers_is_in_the_order_of_both(on_gpu, gate):
    source, target = on_gpu.pool.upload(b"old", on_gpu.a), on_gpu.pool.buffer(3, on_gpu.b)
    gate.hold(on_gpu.a)
    source.fill(ord("A"), wait=False)
    target.copy_from(source, wait=False)
    source.fill(ord("B"), wait=False)
    gate.open_soon()
    assert bytes(on_gpu.pool.upload(source, on_gpu.b)) == b"BBB" and bytes(target) == b"AAA"


def test_memory_that_is_not_plain_bytes_is_refused(rig):
    buffer = rig.pool.upload(bytes(16))
    for objects in (np.zeros(2, [("o", "O")]), (ctypes.py_object * 2)(1, 2)):
        with pytest.raises(cupool.ArgumentError, match="Python objects"):
            buffer.copy_to(objects)
    buffer.copy_to(np.zeros(2, [("O", "f8")]))
    with pytest.raises(cupool.ArgumentError, match="source gave no bytes"):
        rig.pool.upload(np.zeros(2, "M8[s]"))
    with pytest.raises(TypeError, match="source is a bool"):
        rig.a.copy(buffer, True, 1)
    with pytest.raises(TypeError, match="workspace must be"):
        rig.pool.scope(workspace=5)


def test_objects_for_one_device_or_pool_are_equal(rig):
    buffer = rig.pool.buffer(1)
    assert {buffer.device, cupool.Pool.of(buffer.ptr)} == {rig.device, rig.pool}
    assert rig.pool != rig.device.pool
