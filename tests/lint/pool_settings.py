"""mypy reads this, and fails on an ignore comment that is not needed. Nothing runs it."""

import cupool


def mistakes_are_seen(device: cupool.Device) -> None:
    pool = cupool.Pool(device, limit=1 << 30, name="right")
    cupool.Pool(device, limits=1)  # type: ignore[call-arg]
    cupool.Pool.wrap(device, 1, owned=False, limit="1 GiB")  # type: ignore[arg-type]
    pool.configure(direct="yes")  # type: ignore[arg-type]
    pool.alloc("1")  # type: ignore[arg-type]
    pool.buffer(1).tobytes().missing()  # type: ignore[attr-defined]
