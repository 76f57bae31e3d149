"""Times the Python package beside the frameworks that are installed, and prints Markdown tables.

Contenders take turns within each round, and each figure is a contender's best round.
"""

import ctypes
import importlib.util
import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import cupool

PAIRS = 20_000
FLOOR = """
int alloc(long long pool, long long bytes, long long stream, void *out) { return 0; }
int release(long long ptr, long long stream) { return 0; }
"""


def installed(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def floor_library():
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/floor.so"]
        subprocess.run(command, input=FLOOR, text=True, check=True)
        library = ctypes.CDLL(f"{folder}/floor.so")
    word = ctypes.c_uint64
    library.alloc.argtypes = (word, word, word, ctypes.POINTER(word))
    library.release.argtypes = (word, word)
    return library


def race(statements, names, times, rounds):
    """Nanoseconds for each statement, of those whose library is there."""
    timers = {
        title: timeit.Timer(statement, globals=names)
        for title, (needs, statement) in statements.items()
        if needs is not None
    }
    best = dict.fromkeys(timers, float("inf"))
    for _ in range(rounds):
        for title, timer in timers.items():
            best[title] = min(best[title], timer.timeit(times) / times * 1e9)
    return best


def calls_and_uploads():
    numpy, torch, cupy, core = map(installed, ("numpy", "torch", "cupy", "cuda.core"))
    pool, floor, out = cupool.Device(0).pool, floor_library(), ctypes.c_uint64()
    names = {**locals(), "cupool": cupool, "byref": ctypes.byref}
    names |= {"empty_alloc": floor.alloc, "empty_free": floor.release}
    if torch:
        names["cuda"] = torch.device("cuda", 0)
    if core:
        device = core.Device(0)
        device.set_current()
        names |= {"resource": device.memory_resource, "stream": device.create_stream()}
    raw_torch = "torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(4096, 0))"
    pairs = {
        "the floor": (floor, "empty_alloc(1, 4096, 1, byref(out)); empty_free(out.value, 0)"),
        "`pool.alloc` + `cupool.free`": (pool, "cupool.free(pool.alloc(4096))"),
        "`pool.buffer`, closed": (pool, "pool.buffer(4096).close()"),
        "CuPy's pool": (cupy, "cupy.cuda.alloc(4096)"),
        "PyTorch's raw calls": (torch, raw_torch),
        "`torch.empty`": (torch, "torch.empty(1024, device=cuda)"),
        "cuda.core": (core, "resource.allocate(4096, stream=stream).close()"),
    }
    best = race(pairs, names, PAIRS, 15)
    print(f"\n| Python {sys.version_info[0]}.{sys.version_info[1]}, 4 KiB | ns a pair | floors |")
    print("|---|--:|--:|")
    for title, ns in best.items():
        print(f"| {title} | {ns:.0f} | {ns / best['the floor']:.2f} |")
    if not numpy:
        return

    names["array"] = numpy.ones(64 << 20, "f4")
    direct = "cupy.empty(array.shape, array.dtype).set(array)"
    uploads = {
        "`pool.upload`": (pool, "pool.upload(array)"),
        "`cupy.asarray`": (cupy, "cupy.asarray(array); cupy.cuda.Device().synchronize()"),
        "CuPy's `set`": (cupy, f"{direct}; cupy.cuda.Device().synchronize()"),
        "PyTorch's `to`": (torch, "torch.from_numpy(array).to(cuda); torch.cuda.synchronize()"),
    }
    best = race(uploads, names, 1, 9)
    print("\n| 256 MiB from a NumPy array | ms | times cupool's |\n|---|--:|--:|")
    for title, ns in best.items():
        print(f"| {title} | {ns / 1e6:.1f} | {ns / best['`pool.upload`']:.1f} |")


def training():
    runs = {"PyTorch": [], "cupool": []}
    for _ in range(2):
        for allocator, results in runs.items():
            command = [sys.executable, Path(__file__).with_name("train.py"), allocator]
            results.append(json.loads(subprocess.check_output(command)))
    print(
        "\n| training, 50 steps | seconds | peak reserved, MiB | last loss | every loss the same |"
    )
    print("|---|--:|--:|--:|---|")
    for allocator, results in runs.items():
        same = all(each["losses"] == runs["PyTorch"][0]["losses"] for each in results)
        seconds = min(each["seconds"] for each in results)
        reserved, loss = max(each["reserved"] for each in results) >> 20, results[0]["losses"][-1]
        print(
            f"| {allocator} | {seconds:.2f} | {reserved} | {loss:.6f} | {'yes' if same else 'no'} |"
        )


if __name__ == "__main__":
    if importlib.util.find_spec("torch"):
        training()
    calls_and_uploads()
