"""Sends numbers through a raw block and an owned buffer, and checks that they come back."""

import sys
from array import array
from ctypes import byref, c_uint64, sizeof

from cupool import raw as c

COUNT = 1 << 18
NO_GPU = (c.CUPOOL_ERROR_NO_DRIVER, c.CUPOOL_ERROR_DRIVER_TOO_OLD, c.CUPOOL_ERROR_NO_DEVICE)


def check(status: int) -> None:
    if status != c.CUPOOL_OK:
        sys.exit(c.cupool_last_error().decode(errors="replace"))


def open_device() -> c.cupool_device:
    device = c.cupool_device()
    status = c.cupool_device_open(0, byref(device))
    if status in NO_GPU:
        why = c.cupool_last_error().decode(errors="replace")
        print(f"Python: no GPU, so using the host device ({why})")
        status = c.cupool_device_open(c.CUPOOL_HOST, byref(device))
    check(status)
    return device


def main() -> None:
    device, stream, pool = open_device(), c.cupool_stream(), c.cupool_pool()
    info = c.cupool_device_info(sizeof(c.cupool_device_info))
    options = c.cupool_pool_options(sizeof(c.cupool_pool_options), name=b"demo")
    check(c.cupool_device_get_info(device, byref(info)))
    check(c.cupool_stream_create(device, 0, byref(stream)))
    check(c.cupool_pool_create(device, byref(options), byref(pool)))

    sent = array("I", range(0, 7 * COUNT, 7))
    received = array("I", [0]) * COUNT
    size = COUNT * sent.itemsize
    raw, buffer, owned, owned_size = c.cupool_ptr(), c.cupool_buffer(), c.cupool_ptr(), c_uint64()
    check(c.cupool_alloc(pool, size, stream, byref(raw)))
    check(c.cupool_buffer_alloc(pool, size, stream, byref(buffer)))
    check(c.cupool_buffer_get_range(buffer, byref(owned), byref(owned_size)))

    check(c.cupool_copy(raw, sent.buffer_info()[0], size, stream, 0))
    check(c.cupool_copy(owned, raw, owned_size, stream, 0))
    check(c.cupool_copy(received.buffer_info()[0], owned, size, stream, 0))
    if received != sent:
        sys.exit("Python: the bytes came back changed")

    check(c.cupool_free(raw, stream))
    check(c.cupool_release(buffer))
    stats = c.cupool_pool_stats(sizeof(c.cupool_pool_stats))
    check(c.cupool_pool_get_stats(pool, byref(stats)))
    print(f"Python: {size} bytes came back intact from {info.name.decode()}")
    print(
        f"    {stats.alloc_count} allocated, {stats.free_count} freed; "
        f"bytes: {stats.live_bytes} live, {stats.peak_live_bytes} at peak, "
        f"{stats.idle_bytes} idle, {stats.reserved_bytes} reserved"
    )

    for handle in (device, stream, pool):
        check(c.cupool_release(handle))


if __name__ == "__main__":
    main()
