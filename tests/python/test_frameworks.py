"""PyTorch, CuPy, Numba and JAX. Each test has its own process, since installing is for good."""

import ctypes
import threading

import pytest

import cupool
from cupool._ffi.native import native


def test_the_hooks_of_a_mem_pool_allocate_and_give_null_when_full(on_gpu):
    pool = cupool.Pool(on_gpu.device, limit=100)
    sizes = (ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, *sizes)(native().torch_hook(15, pool.handle))
    free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *sizes)
    ptr = allocate(100, 0, on_gpu.a.native)
    assert cupool.block_info(ptr).pool_id == pool.id
    assert allocate(1, 0, None) is None and native().torch_hook(16, pool.handle) is None
    free(("cupool_python_torch_free", native().library))(ptr, 100, 0, on_gpu.a.native)
    assert pool.stats().live_bytes == 0 and allocate(1, 1, None) is None


def test_a_mem_pools_hook_runs_the_pressure_callbacks_but_never_waits_for_the_gil(on_gpu):
    pool, threads = cupool.Pool(on_gpu.device, limit=100), []
    pool.collect_on_pressure = False
    held = pool.buffer(100)
    pool.pressure_callbacks.append(lambda *_: threads.append(threading.get_ident()))
    pool.pressure_callbacks.append(lambda *_: held.close())
    hook = native().torch_hook(14, pool.handle)
    types = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    ptr = ctypes.CFUNCTYPE(*types)(hook)(100, 0, None)
    assert ptr and len(threads) == 1 and threads != [threading.get_ident()]

    # This call keeps the GIL, as a thread that waits for PyTorch's lock does.
    ran = threading.Event()
    pool.pressure_callbacks[:] = [lambda *_: ran.set()]
    assert ctypes.PYFUNCTYPE(*types)(hook)(100, 0, None) is None
    assert ran.wait(30)
    cupool.free(ptr)


def test_threads_that_make_mem_pools_at_once_each_get_their_own_pool(gpu, child):
    code = """
        import ctypes, sys, time
        from concurrent.futures import ThreadPoolExecutor
        from types import SimpleNamespace

        def slow_allocator(allocate, free):
            time.sleep(0.05)
            return allocate

        # This stand-in's MemPool is just the address of the hook that it was given.
        sys.modules["torch"] = SimpleNamespace(
            _C=SimpleNamespace(_cuda_customAllocator=slow_allocator),
            cuda=SimpleNamespace(MemPool=lambda hook: hook),
        )
        import cupool.torch

        pools = [cupool.Pool(cupool.Device(0)) for _ in range(4)]
        hooks = list(ThreadPoolExecutor(len(pools)).map(cupool.torch.mem_pool, pools))
        Hook = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
        assert [cupool.Pool.of(Hook(hook)(100, 0, None)) for hook in hooks] == pools
    """
    child(code)


def test_torch_asarray_never_takes_integers_for_floats(run):
    code = """
        import numpy as np, torch, cupool

        gpu = cupool.Device(0)
        pools = cupool.Device("host").pool, gpu.pinned_pool, cupool.Pool(gpu, kind="managed")
        for pool in pools:
            buffer = pool.upload(np.arange(4, dtype="i4"))
            try:
                tensor = torch.asarray(buffer)
            except (TypeError, ValueError, RuntimeError):
                tensor = torch.from_dlpack(buffer)
            assert (tensor.dtype, tensor.tolist()) == (torch.int32, [0, 1, 2, 3])
        print("done")
    """
    run("torch", code)


def test_round_trips_share_one_address_and_the_values(run):
    code = """
        import cupy, jax, numpy as np, torch, cupool
        from numba import cuda

        array = np.arange(12, dtype="f4").reshape(3, 4)
        gpu = cupool.Device(0)
        libraries = [
            (torch.from_dlpack, torch.Tensor.data_ptr, lambda x: x.cpu().numpy()),
            (cupy.from_dlpack, lambda x: x.data.ptr, cupy.asnumpy),
            (jax.dlpack.from_dlpack, lambda x: x.unsafe_buffer_pointer(), np.asarray),
            (cupy.asarray, lambda x: x.data.ptr, cupy.asnumpy),
            (lambda x: torch.as_tensor(x, device="cuda"), torch.Tensor.data_ptr, torch.Tensor.cpu),
            (cuda.as_cuda_array, lambda x: x.gpu_data.device_pointer_value, np.asarray),
        ]
        for stream in (None, cupool.Stream(gpu, non_blocking=True)):
            for index, (load, address, values) in enumerate(libraries):
                with gpu.pool.upload(array, stream) as buffer:
                    theirs, ptr = load(buffer), buffer.ptr
                del buffer
                gpu.pool.buffer(48, stream).fill(255)
                assert address(theirs) == ptr and np.array_equal(values(theirs), array), index
                back = (cupool.from_dlpack if index < 3 else cupool.from_cuda_array)(theirs)
                del theirs
                assert (back.ptr, back.dtype, back.shape) == (ptr, "float32", (3, 4)), index
                assert back.tobytes() == array.tobytes(), index

        for theirs in (torch.arange(3.0).cuda().bfloat16(), cupy.arange(3), jax.numpy.arange(3)):
            assert cupool.from_dlpack(theirs).format() == "0, 1, 2"
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16):
            on_cpu = torch.arange(6.0).reshape(2, 3).to(dtype)
            for buffer in (gpu.pool.upload(on_cpu), cupool.from_dlpack(on_cpu.cuda())):
                back = torch.from_dlpack(buffer)
                assert (back.dtype, back.float().tolist()) == (dtype, on_cpu.float().tolist())
        for theirs in (torch.cuda.Stream(), cupy.cuda.Stream(), cuda.stream()):
            assert gpu.pool.upload(b"ab", theirs).tobytes() == b"ab"
        assert torch.from_dlpack(gpu.pinned_pool.upload(array)).is_pinned()
        print("done")
    """
    run("torch cupy numba jax", code)


def test_three_frameworks_share_a_pool_and_its_limit(run):
    code = """
        import cupy, numpy as np, pytest, torch, cupool
        from numba import cuda

        MIB = 1 << 20
        pool = cupool.Pool(cupool.Device(0), limit=256 * MIB)
        for framework in (cupool.torch, cupool.cupy, cupool.numba):
            framework.install(pool)
        makers = {
            torch.OutOfMemoryError: lambda n: torch.empty(n, dtype=torch.uint8, device="cuda"),
            cupy.cuda.memory.OutOfMemoryError: lambda n: cupy.empty(n, "u1"),
            cupool.OutOfMemoryError: lambda n: cuda.device_array(n, "u1"),
        }
        kept = [make(80 * MIB) for make in makers.values()]
        assert pool.stats().live_bytes == 240 * MIB
        for error, make in makers.items():
            for size in (17 * MIB, 1 << 40):
                with pytest.raises(error):
                    make(size)
            make(16 * MIB)
        del kept
        for make in makers.values():
            for _ in range(8):
                cycle = [make(100 * MIB)]
                cycle.append(cycle)
            del cycle

        values = cuda.to_device(np.arange(32.0) * 2)
        with cupy.cuda.Stream(non_blocking=True):
            total = float((cupy.asarray(values) + 1).sum())
        assert total == (torch.arange(32, device="cuda") * 2 + 1).sum().item() == 1024
        for framework in (cupool.torch, cupool.numba):
            with pytest.raises(cupool.Error, match="already"):
                framework.install()
        print("done")
    """
    run("torch cupy numba", code)


def test_record_stream_empty_cache_and_graphs_work_under_the_global_allocator(run):
    code = """
        import torch, cupool

        cupool.torch.install()
        pool, side = cupool.Device(0).pool, torch.cuda.Stream()
        warm = torch.full((4,), 2.0, device="cuda").sum()
        torch.cuda._sleep(1)
        ones = torch.ones(1 << 20, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1 << 29)
            total = ones.sum()
        ones.record_stream(side)
        address = ones.data_ptr()
        del ones
        twos = torch.full((1 << 20,), 2.0, device="cuda")
        torch.cuda.synchronize()
        assert twos.data_ptr() != address and total.item() == 1 << 20
        del twos, total, warm
        torch.cuda.empty_cache()
        assert pool.stats().reserved_bytes == 0 and torch.empty(0, device="cuda").numel() == 0

        given, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
        (given * 2 + 1).sum()
        with torch.cuda.graph(graph):
            result = given * 2 + 1
        for value in (1, 5):
            given.fill_(value)
            graph.replay()
            assert result.tolist() == [2 * value + 1] * 8
        print("done")
    """
    run("torch", code)


def test_a_mem_pool_takes_its_segments_from_a_pool(run):
    code = """
        import pytest, torch, cupool

        pools = [cupool.Pool(cupool.Device(0), limit=64 << 20) for _ in range(2)]
        theirs = [cupool.torch.mem_pool(pool) for pool in pools]
        for pool, mem_pool in zip(pools, theirs):
            with torch.cuda.use_mem_pool(mem_pool):
                with pytest.raises(torch.OutOfMemoryError):
                    torch.empty(1 << 30, device="cuda")
                ones = torch.ones(1000, device="cuda")
            assert cupool.block_info(ones.data_ptr()).pool_id == pool.id and ones.sum() == 1000

        graph, captured = torch.cuda.CUDAGraph(), cupool.torch.mem_pool(pools[0])
        ones + 1
        with torch.cuda.graph(graph, pool=captured.id):
            result = ones + 1
        graph.replay()
        assert result.sum() == 2000 and cupool.block_info(result.data_ptr()).pool_id == pools[0].id
        print("done")
    """
    run("torch", code)


def test_numba_goes_on_after_resetting_the_context(run):
    code = """
        import numpy as np, cupool
        from numba import cuda

        cupool.numba.install(cupool.Pool(cupool.Device(0), name="mine"))
        for _ in range(2):
            values = cuda.to_device(np.arange(4))[1:]
            assert values.copy_to_host().tolist() == [1, 2, 3]
            assert cupool.Pool.of(values.gpu_data.device_pointer_value).name == "mine"
            assert cuda.current_context().get_memory_info().free > 0
            cuda.close()
        print("done")
    """
    run("numba", code)


@pytest.mark.parametrize(("peers", "plain"), [("1", False), ("0", False), ("0", True)])
def test_a_frameworks_gpus_reach_each_others_pools_or_it_warns(
    two_gpus, child, monkeypatch, peers, plain
):
    monkeypatch.setenv("CUPOOL_SIM_PEERS", peers)
    code = f"""
        import ctypes, os, warnings, cupool
        from cupool._frameworks import Routes

        gpus = [cupool.Device(0), cupool.Device(1)]
        with warnings.catch_warnings(record=True) as caught:
            routes = Routes(tuple(cupool.Pool(gpu, plain=True) for gpu in gpus if {plain}))
            blocks = [routes[ordinal].alloc(64) for ordinal in (0, 1)]
        for gpu in gpus:
            gpu.stream.synchronize()
        # This stands for a framework that never makes the peer call.
        driver = ctypes.CDLL(os.environ["CUPOOL_DRIVER"])
        driver.cuCtxSetCurrent(ctypes.c_void_p(gpus[0].native))
        if any("a plain Pool" in str(each.message) for each in caught):
            print("warned")
        else:
            print(driver.cuMemcpyAsync(*map(ctypes.c_uint64, (*blocks, 64, 1))))
    """
    assert child(code).strip() == ("0" if peers == "1" or plain else "warned")


def test_numbas_dropped_array_comes_back_at_pytorchs_empty_cache_and_at_close(run):
    code = """
        import torch, cupool
        from numba import cuda

        cupool.torch.install()
        cupool.numba.install()
        pool = cupool.Device(0).pool
        torch.ones(1, device="cuda")
        cuda.device_array(9 << 30, "u1")
        assert pool.stats().live_bytes == 0
        torch.cuda.empty_cache()
        assert pool.stats().reserved_bytes == 0
        kept = cuda.device_array(9 << 30, "u1")
        cuda.close()
        assert pool.stats().reserved_bytes == 0
        print("done")
    """
    run("torch numba", code)


def test_pytorch_uploads_its_own_bytes_from_a_pinned_buffer_that_it_has_dropped(run):
    code = """
        import torch, cupool

        cupool.torch.install()
        pinned, means = cupool.Device(0).pinned_pool, []
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1)
            torch.ones(8, device="cuda").mean().item()
            for value in range(12):
                staged = torch.from_dlpack(pinned.empty(4 << 20, "float32")).fill_(value)
                torch.cuda._sleep(100_000_000)
                means.append(staged.to("cuda", non_blocking=True).mean())
                del staged
        torch.cuda.synchronize()
        assert [round(each.item(), 2) for each in means] == list(range(12))
        print("done")
    """
    run("torch", code)
