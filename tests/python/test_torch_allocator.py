"""Builds the C++ allocator against real headers of PyTorch, and drives it on simulated GPUs.

TEST_LIBTORCH lists conda prefixes with a CPU build of libtorch, and CUDA_HOME has CUDA's headers.
"""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

STAND_IN = Path(__file__).with_name("torch_stand_in")
PREFIXES = os.environ.get("TEST_LIBTORCH", "").split()
# A CPU build lacks the one header that CMake writes for a CUDA one.
CXX = "c++ -Wall -Wextra -Werror -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"
START = "import cupool, pytest, torch; from torch import act; MIB = 1 << 20\n"


class Site:
    """A folder with a torch package in it, and a cache of its own."""

    def __init__(self, folder, prefix):
        self.folder, package = folder, folder / "torch"
        version = next(prefix.glob("conda-meta/libtorch-*")).name.split("-")[1]
        (package / "lib").mkdir(parents=True)
        (package / "version").write_text(version)
        (package / "lib/libc10.so").symlink_to(prefix / "lib/libc10.so")
        shutil.copy(STAND_IN / "__init__.py", package)
        command = [*CXX.split(), "-std=c++20", "-shared", "-fPIC", STAND_IN / "c10_cuda.cpp"]
        command += [f"-isystem{each}/include" for each in (prefix, os.environ["CUDA_HOME"])]
        command += [f"-DTORCH_MINOR={version.split('.')[1]}", prefix / "lib/libc10.so"]
        command += [f"-Wl,-rpath,{prefix}/lib,-soname,libc10_cuda.so"]
        subprocess.run([*command, "-o", package / "lib/libc10_cuda.so"], check=True)

    def start(self, code, *arguments, **variables):
        path = os.pathsep.join([str(self.folder), *sys.path])
        ours = {"PYTHONPATH": path, "XDG_CACHE_HOME": str(self.folder), "CXX": "false"}
        return subprocess.Popen(
            [sys.executable, "-c", START + textwrap.dedent(code), *arguments],
            env=os.environ | ours | {"CUPOOL_SIM_DEVICES": "2"} | variables,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, code, **variables):
        """Runs code that must succeed, and print nothing."""
        process = self.start(code, CUDA_HOME="no-such-folder", **variables)
        assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.fixture(scope="module", params=PREFIXES or [""], ids=os.path.basename)
def site(request, tmp_path_factory):
    """build-torch fills the cache with no driver, and no later process has a compiler."""
    if not request.param or not os.environ.get("CUPOOL_DRIVER"):
        pytest.skip("it needs the simulated driver, and PyTorch's headers in TEST_LIBTORCH")
    made = Site(tmp_path_factory.mktemp("a site"), Path(request.param))
    code = "import runpy; runpy.run_module('cupool', run_name='__main__')"
    process = made.start(code, "build-torch", CXX=CXX, CUPOOL_DRIVER="no-such-driver")
    said = process.communicate()[1]
    assert process.returncode == 0 and said.startswith("cupool: building"), said
    return made


def test_it_counts_limits_and_trims(site):
    code = """
        pool = cupool.Pool(cupool.Device(0), limit=1 << 30, headroom=MIB)
        cupool.torch.install(pool)
        act("init", 2)
        with cupool.tag("weights"):
            ptr = act("alloc", 1000)
        assert act("allocated") == 1024 and act("segments") == 1 and act("alloc", 0) == 0
        assert act("reserved") == pool.stats().reserved_bytes > 0
        assert [(each.ptr, each.tag) for each in pool.live_blocks()] == [(ptr, "weights")]
        act("free", ptr)
        with pytest.raises(RuntimeError, match="invalid device pointer"):
            act("free", ptr)
        act("empty_cache")
        assert act("allocated") == act("reserved") == 0

        settings = pool.settings
        act("set_percent", 1)
        with pytest.raises(RuntimeError, match=r"CUDA out of memory.* max_reserved_bytes"):
            act("alloc", pool.device.info.total_bytes // 99)
        act("set_percent", 100)
        assert pool.settings == settings
    """
    site.run(code)


@pytest.mark.parametrize(
    ("variables", "expandable"),
    [({}, True), ({"CUPOOL_EXPANDABLE": "0"}, False), ({"CUPOOL_SIM_VMM": "0"}, False)],
)
def test_with_no_pool_it_takes_the_tight_one_and_starts_no_driver(site, variables, expandable):
    code = f"""
        import os
        cupool.torch.install()
        assert os.path.basename(os.environ["CUPOOL_DRIVER"]) not in open("/proc/self/maps").read()
        act("init", 2)
        assert cupool.Pool.of(act("alloc", 1000)).settings.expandable == {expandable}
    """
    site.run(code, **variables)


SHARING = """
    import multiprocessing, subprocess, sys
    cupool.torch.install()
    act("init", 2)
    gpu = cupool.Device(0)

    Storage = torch.UntypedStorage

    def share(ptr):
        return Storage(ptr)._share_cuda_()[1:4:2]

    def receive(handle):
        return Storage._new_shared_cuda(0, handle, 1, 0, b"", 0, b"", False)

    def through(pipe, ptr):
        class Tensor:
            def __reduce__(self):
                return tuple, (Storage(ptr)._share_cuda_(),)

        pipe.send(Tensor())
"""


def test_a_tensor_crosses_to_another_process_and_outlasts_its_free(site):
    receiver = """
    handle = bytes.fromhex(input())
    ptr = receive(handle)
    assert receive(handle) == ptr
    for _ in range(2):
        print(gpu.stream.format(ptr + 512, "uint8", 2), flush=True)
        input()
    act("drop_received")
    print("dropped", flush=True)
    input()
    with pytest.raises(RuntimeError, match="sender has released"):
        receive(handle)
    """
    code = f"""
    ptr = act("alloc", 5 * MIB)
    gpu.stream.fill(ptr, 7, nbytes=5 * MIB)
    handle, offset = share(ptr + 512)
    assert offset == 512 and share(ptr) == (handle, 0)
    command = [sys.executable, "-c", {START + textwrap.dedent(SHARING + receiver)!r}]
    child = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1)

    def ask(line=""):
        print(line, file=child.stdin)
        return child.stdout.readline().strip()

    assert ask(handle.hex()) == "7, 7"
    act("free", ptr)
    other = act("alloc", 5 * MIB)
    gpu.stream.fill(other, 9, nbytes=5 * MIB)
    act("free", other)
    assert (ask(), ask()) == ("7, 7", "dropped")
    act("empty_cache")
    while act("reserved"):
        act("empty_cache")
    assert (ask(), child.wait()) == ("", 0)
    """
    site.run(SHARING + code)


def test_a_pipe_keeps_a_tensor_until_it_is_read_or_nobody_can_read_it(site):
    code = """
    reader, writer = multiprocessing.Pipe(duplex=False)
    ptr = act("alloc", 5 * MIB)
    pool = cupool.Pool.of(ptr)
    for _ in range(3):
        through(writer, ptr + 512)
    by_hand = Storage(ptr)._share_cuda_()
    assert Storage.counters == [0, 0, 0, 1] and pool.stats().sent_buffers == 3
    assert Storage._new_shared_cuda(*by_hand) == ptr and Storage.counters == [0] * 4
    act("drop_received")
    act("free", ptr)

    first, again = reader.recv(), reader.recv()
    assert first[1] == again[1] == by_hand[1]
    assert Storage._new_shared_cuda(*first) == ptr + 512
    Storage._release_ipc_counter_cuda(*again[4:6])
    act("drop_received")
    assert (pool.stats().sent_buffers, pool.stats().live_blocks) == (1, 1)
    reader.close()
    while act("reserved"):
        act("empty_cache")
    assert Storage.counters == [0] * 4
    """
    site.run(SHARING + code)


def test_a_tensor_that_cannot_cross_raises_in_the_receiver(site):
    code = """
    reader, writer = multiprocessing.Pipe(duplex=False)
    through(writer, act("alloc", 100))
    with pytest.raises(RuntimeError, match="could not send this tensor.*expandable"):
        Storage._new_shared_cuda(*reader.recv())
    assert Storage.counters == [0]
    handle, _ = share(act("alloc", 100))
    with pytest.raises(RuntimeError, match="could not send this tensor.*expandable"):
        receive(handle)
    with pytest.raises(RuntimeError, match="without cupool; call cupool.torch.install"):
        receive(b"\\2c" + bytes(64))
    """
    site.run(SHARING + code, CUPOOL_EXPANDABLE="0")


def test_sent_tensors_are_collected_before_memory_runs_out(site):
    code = """
        cupool.torch.install(cupool.Pool(cupool.Device(0), limit=10 * MIB))
        act("init", 2)
        act("leave_in_limbo", act("alloc", 8 * MIB))
        assert act("alloc", 8 * MIB) and act("allocated") == 8 * MIB
    """
    site.run(code)


@pytest.mark.parametrize("peers", ["0", "1"])
@pytest.mark.parametrize("expandable", ["0", "1"])
def test_a_tensor_is_copied_to_another_gpu_and_recorded_there(site, peers, expandable):
    code = """
        import os
        cupool.torch.install()
        act("init", 2)
        gpus, peers = [cupool.Device(0), cupool.Device(1)], os.environ["CUPOOL_SIM_PEERS"] == "1"
        source = act("alloc", 4096)
        gpus[0].stream.fill(source, 7, 4096)
        act("use", 1)
        target = act("alloc", 4096)
        assert cupool.block_info(target).ordinal == 1
        gpus[1].stream.synchronize()
        act("use", 0)
        if peers:
            act("enable_peer", 1)
        assert act("copy_to_other_gpu", target, source, peers) == 0
        gpus[0].stream.synchronize()
        landed = bytearray(4096)
        gpus[1].stream.copy(landed, target, 4096)
        assert set(landed) == {7}

        act("use", 1)
        act("record", source)
        act("use", 0)
        act("free", source)
        assert act("allocated") == 0 and act("active") == 4096
        act("empty_cache")
        assert act("active") == 0
    """
    site.run(code, CUPOOL_SIM_PEERS=peers, CUPOOL_EXPANDABLE=expandable)


def test_a_private_pool_returns_to_a_saved_state(site):
    code = """
        cupool.torch.install()
        act("init", 2)
        pool = cupool.Device(0).pool
        act("begin_pool", 1)
        first, second = act("alloc", 4 * MIB), act("alloc", 100)
        act("save", 1)
        act("free", first)
        act("alloc", 3 * MIB)
        act("end_pool", 1)
        act("restore")
        live = {each.ptr: each.nbytes for each in pool.live_blocks()}
        assert live == {first: 4 * MIB, second: 100}
        for ptr in live:
            act("free", ptr)
        act("empty_cache")
        assert pool.stats().graph_bytes >= 4 * MIB
        act("release_pool", 1)
        act("empty_cache")
        assert act("reserved") == 0
    """
    site.run(code)


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "SystemExit", "TimeoutError"])
@pytest.mark.parametrize("place", ["_pool_for", "__missing__", "keep", "_forever"])
def test_an_interrupt_in_the_first_allocation_is_raised_and_the_next_one_works(site, place, error):
    """The exception comes as a function is entered, before any try statement in it."""
    code = f"""
        import sys

        def interrupt(frame, event, argument):
            if frame.f_code.co_name == "{place}":
                raise {error}("mine")

        cupool.torch.install()
        act("init", 1)
        with pytest.raises({error}, match="mine"):
            sys.settrace(interrupt)
            act("alloc", 1000)
        assert cupool.block_info(act("alloc", 1000)).pool_id == cupool.Device(0).pool.id
    """
    site.run(code)


def test_an_allocation_works_after_one_that_could_not_open_its_pool(site):
    code = """
        from unittest import mock

        cupool.torch.install()
        act("init", 3)
        with mock.patch("cupool._frameworks.keep", side_effect=KeyboardInterrupt):
            with pytest.raises(KeyboardInterrupt):
                act("alloc", 1000)
        assert act("allocated") == 0
        act("use", 2)
        with pytest.raises(RuntimeError, match="could not open a pool on GPU 2"):
            act("alloc", 1000)
        act("use", 0)
        assert cupool.block_info(act("alloc", 1000)).ordinal == 0
    """
    site.run(code)


def test_settings_for_pytorchs_own_allocator_are_not_ignored_in_silence(site):
    code = """
        with pytest.warns(RuntimeWarning, match="expandable_segments:True; its pools are expand"):
            cupool.torch.install()
        with pytest.warns(RuntimeWarning, match="max_split_size_mb"):
            torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")
    """
    site.run(
        code, PYTORCH_CUDA_ALLOC_CONF="pinned_reserve_segment_size_mb:8, expandable_segments:True"
    )


def test_a_region_takes_this_threads_blocks_but_not_pytorchs_own_state(site):
    code = """
        from concurrent.futures import ThreadPoolExecutor

        gpu = cupool.Device(0)
        outer, inner = (cupool.Pool(gpu, expandable=True) for _ in range(2))
        with pytest.raises(cupool.Error, match="call install"), cupool.torch.region(outer):
            pass
        cupool.torch.install()
        act("init", 2)

        def pool_of(verb="alloc"):
            return cupool.Pool.of(act(verb, MIB))

        with cupool.torch.region(outer), ThreadPoolExecutor(1) as thread:
            assert [pool_of(verb) for verb in ("alloc", "workspace") * 2] == [outer, gpu.pool] * 2
            assert thread.submit(pool_of).result() == gpu.pool
            with pytest.raises(KeyError), cupool.torch.region(inner):
                raise KeyError(pool_of() == inner or pytest.fail("it is in the outer region"))
            act("begin_pool", 1)
            first = act("alloc", MIB)
            act("save", 1)
            act("end_pool", 1)
        act("restore")
        assert cupool.Pool.of(first) == outer and pool_of() == gpu.pool
    """
    site.run(code)
