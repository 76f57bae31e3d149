"""The real PyTorch on a real GPU. The checks are in under_torch/, and all run at once."""

import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("under_torch")
RUNS = list(
    itertools.product(
        sorted(path.stem for path in FOLDER.glob("check_*.py")),
        ("default", "expandable", "pytorch"),
    )
)


@pytest.fixture(scope="module")
def started(gpu, tmp_path_factory):
    """The cache starts empty, so the processes also race to build the allocator."""
    if os.environ.get("CUPOOL_DRIVER") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU, and torch")
    cache, runs = tmp_path_factory.mktemp("cache"), {}
    for name, allocator in RUNS:
        folder = tmp_path_factory.mktemp(name)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings"]
        command += [
            f"--confcutdir={FOLDER}",
            f"--basetemp={folder / 'files'}",
            FOLDER / f"{name}.py",
        ]
        environment = os.environ | {
            "ALLOCATOR": allocator,
            "XDG_CACHE_HOME": str(cache),
            "OMP_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        with open(folder / "log", "w") as log:
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        runs[name, allocator] = process, folder / "log"
    yield runs
    for process, _ in runs.values():
        process.kill()
        process.wait()


@pytest.mark.parametrize(("name", "allocator"), RUNS)
def test_the_checks_pass(started, name, allocator):
    process, log = started[name, allocator]
    code = process.wait(300)
    print(log.read_text())
    assert code == 0


def test_running_out_in_a_mem_pool_does_not_deadlock_with_a_thread_that_polls(run):
    code = """
        import faulthandler, threading, pytest, torch, cupool

        theirs = cupool.torch.mem_pool(cupool.Pool(cupool.Device(0), limit=64 << 20))
        done = threading.Event()

        def poll():
            while not done.wait(0.001):
                torch.cuda.memory_allocated()

        with torch.cuda.use_mem_pool(theirs):
            kept = torch.empty(40 << 20, dtype=torch.uint8, device="cuda")
            faulthandler.dump_traceback_later(60, exit=True)
            threading.Thread(target=poll).start()
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty_like(kept)
        done.set()
        print("done")
    """
    run("torch", code)


def test_without_a_compiler_the_plain_hooks_serve(run):
    code = """
        import os, pytest, torch, cupool

        os.environ["CXX"] = "no-such-compiler"
        with pytest.warns(RuntimeWarning, match="no-such-compiler.*do not work: memory statistics"):
            cupool.torch.install()
        pool, ones = cupool.Device(0).pool, torch.ones(1 << 20, device="cuda")
        ones.record_stream(torch.cuda.Stream())
        assert pool.stats().live_bytes == 4 << 20 and ones.sum() == 1 << 20
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1 << 40, device="cuda")
        for lost in (torch.cuda.memory_allocated, torch.cuda.memory_snapshot, torch.cuda.MemPool):
            with pytest.raises(RuntimeError, match="does not yet support"):
                lost()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = ones + 1 + 1 + 1 + 1
        graph.replay()
        assert result.max() == 5 and pool.stats().graph_bytes <= 12 << 20
        print("done")
    """
    run("torch", code)
