"""The real PyTorch on a real GPU. The checks are in under_torch/, and several run at once."""

import importlib.util
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("under_torch")
CHECKS = sorted(path.stem for path in FOLDER.glob("check_*.py"))
RUNS = list(itertools.product(CHECKS, ("default", "expandable", "checked", "pytorch")))
# The driver has refused to start a context beside about twenty others, and some checks start two.
AT_ONCE = 9


@pytest.fixture(scope="module")
def started(gpu, tmp_path_factory):
    """The cache starts empty, so one process builds the allocator while the others wait."""
    if os.environ.get("CUPOOL_DRIVER") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU, and torch")
    cache, runs = tmp_path_factory.mktemp("cache"), {}
    executor = ThreadPoolExecutor(AT_ONCE)
    for name, allocator in RUNS:
        folder = tmp_path_factory.mktemp(name)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--disable-warnings"]
        command += [
            "--capture=sys",
            f"--confcutdir={FOLDER}",
            f"--basetemp={folder / 'files'}",
            FOLDER / f"{name}.py",
        ]
        environment = os.environ | {
            "ALLOCATOR": "expandable" if allocator == "checked" else allocator,
            "CUPOOL_CHECK": str(int(allocator == "checked")),
            "XDG_CACHE_HOME": str(cache),
            "OMP_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        runs[name, allocator] = executor.submit(
            subprocess.run, command, env=environment, capture_output=True, text=True, timeout=400
        )
    yield runs
    executor.shutdown(cancel_futures=True)


@pytest.mark.parametrize(("name", "allocator"), RUNS)
def test_the_checks_pass(started, name, allocator):
    result = started[name, allocator].result()
    print(result.stdout, result.stderr)
    assert result.returncode == 0 and "cupool: something wrote" not in result.stderr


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


def test_ctrl_c_during_the_first_allocation_is_raised_and_the_next_one_works(run):
    code = """
        import signal, pytest, torch, cupool
        from cupool._frameworks import Routes

        def interrupt(routes, ordinal, original=Routes.__missing__):
            Routes.__missing__ = original
            signal.raise_signal(signal.SIGINT)

        Routes.__missing__ = interrupt
        cupool.torch.install()
        with pytest.raises(KeyboardInterrupt):
            torch.ones(8, device="cuda").sum()
        assert torch.ones(8, device="cuda").sum() == 8
        print("done")
    """
    run("torch", code)


@pytest.mark.parametrize(("prefix", "value"), [("TORCH_", "true"), ("", "1")])
def test_nccls_registration_of_every_tensor_is_refused(run, tmp_path, prefix, value):
    code = f"""
        import os, pytest, torch, cupool

        os.environ["{prefix}NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] = "{value}"
        cupool.torch.install()
        store = "file://{tmp_path}/store"
        torch.distributed.init_process_group("nccl", store, rank=0, world_size=1)
        with pytest.raises(RuntimeError, match="cupool does not support .*; unset TORCH_NCCL"):
            torch.distributed.all_reduce(torch.ones(8, device="cuda"))
        torch.distributed.destroy_process_group()
        assert torch.ones(8, device="cuda").sum() == 8
        print("done")
    """
    run("torch", code)


@pytest.mark.parametrize("options", ["kind='managed'", "shareable=True"])
def test_private_pools_are_refused_on_a_managed_or_shareable_pool(run, options):
    code = f"""
        import pytest, torch, cupool

        cupool.torch.install(cupool.Pool(cupool.Device(0), {options}))
        refused = "cupool.*; use a pool of the GPU's own memory that is not shareable"
        ones = torch.ones(8, device="cuda")
        with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
            with pytest.raises(RuntimeError, match=refused):
                ones * 2
        graphed = torch.compile(lambda value: value * 2, mode="reduce-overhead")
        with pytest.raises(RuntimeError, match=refused):
            graphed(ones)
        assert (ones * 2).sum() == 16
        print("done")
    """
    run("torch", code)


def test_a_trainer_and_an_engine_that_do_not_fit_together_take_turns(gpu):
    if os.environ.get("CUPOOL_DRIVER") or not importlib.util.find_spec("torch"):
        pytest.skip("it needs a real GPU, and torch")
    example = Path(__file__).parents[2] / "examples/python/take_turns.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=240)
    print(output)
    used = [int(each) for each in re.findall(r"(\d+) MiB in use", output)]
    trainer, engine, total = map(int, re.findall(r"\d+", output.splitlines()[-2]))
    assert trainer + engine > total and len(used) == 20 and max(used[2:]) - min(used[2:]) <= 32
