"""Times the Python package beside the frameworks that are installed, and prints Markdown tables.

Contenders take turns within each round, and each figure is a contender's best round.
"""

import importlib.util
import sys
import timeit

import cupool

PAIRS = 10_000
MIB = 1 << 20


def installed(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def race(statements, names, times, rounds):
    """Nanoseconds for each statement, of those whose library is there.

    Each is given as that library, the statement, and optionally one to run before each round.
    """
    timers = {
        title: timeit.Timer(*code, globals=names)
        for title, (needs, *code) in statements.items()
        if needs is not None
    }
    best = dict.fromkeys(timers, float("inf"))
    for _ in range(rounds):
        for title, timer in timers.items():
            best[title] = min(best[title], timer.timeit(times) / times * 1e9)
    return best


def print_table(columns, rows):
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def calls(pool, torch, cupy):
    core = installed("cuda.core")
    names = {**locals(), "cupool": cupool}
    if torch:
        names["cuda"] = torch.device("cuda", 0)
    if core:
        device = core.Device(0)
        device.set_current()
        names |= {"resource": device.memory_resource, "stream": device.create_stream()}
    raw_torch = "torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(4096, 0))"
    pairs = {
        "`pool.alloc` + `cupool.free`": (pool, "cupool.free(pool.alloc(4096))"),
        "`pool.buffer`, closed": (pool, "pool.buffer(4096).close()"),
        "`with pool.buffer`": (pool, "with pool.buffer(4096): pass"),
        "CuPy's pool": (cupy, "alloc(4096)", "alloc = cupy.cuda.alloc"),
        "PyTorch's raw calls": (torch, raw_torch),
        "`torch.empty`": (torch, "torch.empty(1024, device=cuda)"),
        "cuda.core": (core, "resource.allocate(4096, stream=stream).close()"),
    }
    best = race(pairs, names, PAIRS, 15)
    cupys = best.get("CuPy's pool")
    print_table(
        ["Python {}.{}, 4 KiB".format(*sys.version_info), "ns a pair", "times as fast as CuPy's"],
        [(title, f"{ns:.0f}", f"{cupys / ns:.2f}" if cupys else "") for title, ns in best.items()],
    )


def under_cupy(pool, cupy):
    """The same work on CuPy's own pool and under cupool.cupy."""
    own = cupy.cuda.get_allocator()
    cupool.cupy.install(pool)
    allocators = {"own": own, "ours": cupy.cuda.get_allocator()}
    names = {"cupy": cupy, "x": cupy.ones(1024, "f4"), "side": cupy.cuda.Stream(), **allocators}
    loops = {
        "`cupy.empty(1024)`": ("cupy.empty(1024, 'f4')", "cupy.cuda.Stream.null"),
        "`(x + x) * x - x`": ("(x + x) * x - x", "cupy.cuda.Stream.null"),
        "the same on a stream": ("(x + x) * x - x", "side"),
    }
    rows = []
    for title, (statement, stream) in loops.items():
        setup = f"cupy.cuda.Device().synchronize(); {stream}.use(); cupy.cuda.set_allocator"
        contenders = {name: (cupy, statement, f"{setup}({name})") for name in allocators}
        theirs, ours = race(contenders, names, 500, 25).values()
        rows.append((title, f"{theirs:.0f}", f"{ours:.0f}", f"{ours / theirs:.2f}"))
    cupy.cuda.Stream.null.use()
    cupy.cuda.set_allocator(own)
    print_table(["CuPy, 4 KiB arrays", "its own pool, ns", "cupool, ns", "times its time"], rows)


def stream_per_task(device, cupy):
    def most_reserved(reserved):
        most = 0
        for _ in range(100):
            with cupy.cuda.Stream(non_blocking=True) as stream:
                array = cupy.zeros(MIB, "u1")
                stream.synchronize()
            most = max(most, reserved())
            del array, stream
        return str(most // MIB)

    own, theirs, pool = cupy.cuda.get_allocator(), cupy.cuda.MemoryPool(), cupool.Pool(device)
    cupy.cuda.set_allocator(theirs.malloc)
    rows = [("CuPy's pool", most_reserved(theirs.total_bytes))]
    cupool.cupy.install(pool)
    rows.append(("cupool", most_reserved(lambda: pool.stats().reserved_bytes)))
    cupy.cuda.set_allocator(own)
    print_table(["100 CuPy tasks of 1 MiB, a new stream each", "most reserved, MiB"], rows)


def small_copies(pool, numpy, cupy):
    array = numpy.ones(1024, "f4")
    names = {**locals(), "out": array.copy(), "ours": pool.upload(array)}
    names["theirs"] = cupy.asarray(array)
    copies = {
        "up to a new array, and down": (
            "pool.upload(array).copy_to(out)",
            "cupy.asarray(array).get(out=out)",
        ),
        "up to an existing one, and down": (
            "ours.copy_from(array); ours.copy_to(out)",
            "theirs.set(array); theirs.get(out=out)",
        ),
        "down only": ("ours.copy_to(out)", "theirs.get(out=out)"),
    }
    rows = []
    for title, statements in copies.items():
        contenders = {each: (pool, each) for each in statements}
        ours, theirs = race(contenders, names, 200, 15).values()
        rows.append((title, f"{theirs / 1e3:.1f}", f"{ours / 1e3:.1f}", f"{ours / theirs:.2f}"))
    print_table(["4 KiB and a NumPy array", "CuPy, µs", "cupool, µs", "times CuPy's time"], rows)


def large_uploads(pool, numpy, torch, cupy):
    names = {**locals(), "array": numpy.ones(64 * MIB, "f4")}
    direct = "cupy.empty(array.shape, array.dtype).set(array)"
    uploads = {
        "`pool.upload`": (pool, "pool.upload(array)"),
        "`cupy.asarray`": (cupy, "cupy.asarray(array); cupy.cuda.Device().synchronize()"),
        "CuPy's `set`": (cupy, f"{direct}; cupy.cuda.Device().synchronize()"),
        "PyTorch's `to`": (torch, "torch.from_numpy(array).to('cuda'); torch.cuda.synchronize()"),
    }
    best = race(uploads, names, 1, 9)
    ours = best["`pool.upload`"]
    print_table(
        ["256 MiB from a NumPy array", "ms", "times cupool's"],
        [(title, f"{ns / 1e6:.1f}", f"{ns / ours:.1f}") for title, ns in best.items()],
    )


def calls_and_uploads():
    numpy, torch, cupy = map(installed, ("numpy", "torch", "cupy"))
    device = cupool.Device(0)
    calls(device.pool, torch, cupy)
    if cupy:
        under_cupy(cupool.Pool(device), cupy)
        stream_per_task(device, cupy)
        small_copies(device.pool, numpy, cupy)
    if numpy:
        large_uploads(device.pool, numpy, torch, cupy)


if __name__ == "__main__":
    calls_and_uploads()
