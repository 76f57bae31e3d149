"""What PyTorch and CuPy expect of an allocator: its alignment, its streams and what it reserves."""

from pathlib import Path

import green_contexts
import pytest

import cupool


@pytest.fixture
def green_driver(gpu):
    if green_contexts.driver_version() < green_contexts.FIRST_VERSION:
        pytest.skip("it needs a driver of CUDA 12.5 or later, for a green context's stream")


def test_a_cupy_array_after_a_small_one_can_back_a_texture(run):
    code = """
        import cupy, cupool
        from cupy.cuda import runtime, texture

        cupool.cupy.install()
        floats = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
        sampling = texture.TextureDescriptor(
            [runtime.cudaAddressModeClamp] * 2,
            runtime.cudaFilterModePoint,
            runtime.cudaReadModeElementType,
        )
        layouts = {
            runtime.cudaResourceTypeLinear: {"sizeInBytes": 32 * 128 * 4},
            runtime.cudaResourceTypePitch2D: {"width": 128, "height": 32, "pitchInBytes": 128 * 4},
        }
        pairs = [(cupy.empty(12, "u1"), cupy.empty((32, 128), "f4")) for _ in range(4)]
        for _, image in pairs:
            assert cupool.block_info(image.data.ptr).nbytes == image.nbytes
            assert image.data.ptr % image.device.attributes["TextureAlignment"] == 0
            for kind, layout in layouts.items():
                resource = texture.ResourceDescriptor(kind, arr=image, chDesc=floats, **layout)
                assert texture.TextureObject(resource, sampling).ptr
        print("done")
    """
    run("cupy", code)


def test_the_package_takes_a_green_contexts_stream(on_gpu, green_driver):
    with green_contexts.stream_on(on_gpu.device) as stream:
        with on_gpu.pool.upload(b"green", stream) as buffer:
            assert buffer.stream.native == stream and buffer.tobytes() == b"green"
        cupool.Stream.wrap(on_gpu.device, stream, owned=False).synchronize()


def test_pytorch_and_cupy_allocate_on_a_green_contexts_stream(run, green_driver):
    code = f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        import cupy, green_contexts, torch, cupool

        pool = cupool.Pool(cupool.Device(0))
        cupool.torch.install(pool)
        cupool.cupy.install(pool)
        torch.zeros(1, device="cuda")
        with green_contexts.stream_on(pool.device) as stream:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
                tensor = torch.full((4,), 3.0, device="cuda")
                assert tensor.tolist() == [3.0] * 4
            with cupy.cuda.ExternalStream(stream):
                array = cupy.zeros(4, "u1")
                assert array.get().tolist() == [0] * 4
            for address in (tensor.data_ptr(), array.data.ptr):
                assert cupool.block_info(address).pool_id == pool.id
            del tensor, array
            cupool.Stream.wrap(pool.device, stream, owned=False).synchronize()
        print("done")
    """
    run("torch cupy", code)


def test_cupy_tasks_with_a_stream_each_reserve_little(run):
    code = """
        import cupy, cupool

        MIB = 1 << 20
        pool = cupool.Pool(cupool.Device(0))
        cupool.cupy.install(pool)

        def task():
            with cupy.cuda.Stream(non_blocking=True) as stream:
                array = cupy.zeros(MIB, "u1")
                stream.synchronize()
                assert pool.stats().live_bytes == array.nbytes
                return pool.stats().reserved_bytes

        most = max(task() for _ in range(100))
        assert most <= 256 * MIB, f"{most // MIB} MiB were reserved"
        print("done")
    """
    run("cupy", code)
