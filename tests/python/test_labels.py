"""The tags of a with block, and the source lines of blocks that frameworks allocate."""

import asyncio
import ctypes
import threading

import pytest

import cupool
from cupool._ffi.native import native


def tags_of(pool):
    return [block.tag for block in sorted(pool.live_blocks(), key=lambda block: block.nbytes)]


def allocate_as_pytorch(pool, nbytes, stream):
    """Calls the function that all of PyTorch's allocations go through, without the GIL."""
    ptr, word = ctypes.c_uint64(), ctypes.c_uint64
    given = word(pool.handle), word(nbytes), word(stream.handle), word(), word()
    assert native().library.cupool_torch_alloc(*given, ctypes.byref(ptr)) == 0
    return cupool.Buffer.wrap(ptr.value, nbytes, stream, owned=True)


def test_a_with_block_tags_whatever_its_thread_allocates(rig):
    pool, kept = rig.pool, []
    with cupool.tag("outer é"):
        kept += [pool.buffer(1), pool.empty(2, "int8"), pool.upload(b"abc")]
        kept += [allocate_as_pytorch(pool, 4, rig.a), scope := pool.scope(), scope.alloc(5)]
        with pytest.raises(ZeroDivisionError), cupool.tag("inner"):
            kept += [pool.buffer(6), pool.buffer(7, tag="its own")]
            raise ZeroDivisionError
        ptr = pool.alloc(8)
        thread = threading.Thread(target=lambda: kept.append(pool.buffer(9)))
        thread.start()
        thread.join()
    kept += [pool.buffer(10), allocate_as_pytorch(pool, 11, rig.a)]
    assert tags_of(pool) == ["outer é"] * 5 + ["inner", "its own", "outer é", "", "", ""]
    cupool.free(ptr)


def test_tasks_may_leave_their_blocks_in_any_order(on_host):
    async def task(name, turns):
        with cupool.tag(name):
            for _ in range(turns):
                await asyncio.sleep(0)
            return on_host.pool.buffer(turns)

    async def both():
        return await asyncio.gather(task("first", 1), task("second", 2))

    kept = [asyncio.run(both()), on_host.pool.buffer(3)]
    assert tags_of(on_host.pool)[1:] == ["second", ""] and kept


@pytest.mark.parametrize(
    ("tag", "words"), [(5, "str"), (None, "str"), ("a\0", "null"), ("é" * 64, "127 bytes")]
)
def test_a_with_block_refuses_a_bad_tag(on_host, tag, words):
    with cupool.tag("x" * 127):
        with pytest.raises((TypeError, cupool.ArgumentError), match=f"tag.*{words}"):
            cupool.tag(tag).__enter__()
        with on_host.pool.buffer(1):
            assert tags_of(on_host.pool) == ["x" * 127]


def test_a_source_line_is_the_users_on_any_thread(child, monkeypatch):
    code = '''\
        import copy, ctypes, sys, threading, cupool
        from cupool._ffi.native import native

        device, word = cupool.Device("host"), ctypes.c_uint64
        pool, allocate = device.pool, native().library.cupool_torch_alloc
        names = globals() | {"__name__": "torch.autograd.graph", "out": (word * 1)()}
        exec(compile("""if True:
            def empty(nbytes, memo=None):
                allocate(*map(word, (pool.handle, nbytes, device.stream.handle, 0, 0)), out)
            def backward(nbytes):
                done = threading.Lock()
                done.acquire()
                threading.Timer(0.1, lambda: (empty(nbytes), done.release())).start()
                done.acquire()
            class Tensor:
                __deepcopy__ = lambda self, memo: empty(2)
        """, "framework.py", "exec"), names)
        names["empty"](1)
        copy.deepcopy(names["Tensor"]())
        names["backward"](3)
        blocks = sorted(pool.live_blocks(), key=lambda block: block.nbytes)
        print(*(block.source or "none" for block in blocks))
        print(getattr(sys, "_is_gil_enabled", lambda: True)())
    '''
    monkeypatch.setenv("CUPOOL_SOURCE_LINES", "1")
    *lines, has_gil = child(code).split()
    assert lines == ["<string>:18", "<string>:19", "<string>:20" if has_gil == "True" else "none"]


def test_an_installed_package_has_the_line_only_if_the_user_has_none(child, monkeypatch):
    code = """\
        import os, site, threading, cupool

        pool, path = cupool.Device("host").pool, os.path.join(site.getsitepackages()[-1], "m.py")
        names = {"__name__": "models", "pool": pool}
        exec(compile("def forward(nbytes): pool.alloc(nbytes)", path, "exec"), names)
        names["forward"](1)
        thread = threading.Thread(target=names["forward"], args=[2])
        thread.start()
        thread.join()
        for block in sorted(pool.live_blocks(), key=lambda block: block.nbytes):
            print(os.path.basename(block.source))
    """
    monkeypatch.setenv("CUPOOL_SOURCE_LINES", "1")
    assert child(code).split() == ["<string>:6", "m.py:1"]


def test_the_frameworks_blocks_have_the_users_lines_and_tags(run, monkeypatch):
    code = """\
        import cupy, torch, cupool
        from numba import cuda

        pool = cupool.Pool(cupool.Device(0))
        for framework in (cupool.torch, cupool.cupy, cupool.numba):
            framework.install(pool)
        with cupool.tag("step"):
            layer = torch.nn.Linear(64, 64, device="cuda")
            logits = layer(torch.ones(8, 64, device="cuda"))
            mask = cupy.zeros(1000)
            array = cuda.device_array(1000)
        logits.sum().backward()
        blocks = {block.ptr: (block.source, block.tag) for block in pool.live_blocks()}
        ptrs = [layer.weight.data_ptr(), logits.data_ptr(), mask.data.ptr]
        ptrs += [array.gpu_data.device_pointer_value, layer.weight.grad.data_ptr()]
        lines = [(f"<string>:{line}", "step" if line < 12 else "") for line in range(8, 13)]
        assert [blocks[ptr] for ptr in ptrs] == lines, [blocks[ptr] for ptr in ptrs]
        print("done")
    """
    monkeypatch.setenv("CUPOOL_SOURCE_LINES", "1")
    run("torch cupy numba", code)
