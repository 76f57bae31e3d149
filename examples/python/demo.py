"""Sends numbers through a raw block and an owned buffer, and checks that they come back."""

import sys
from array import array

import cupool
from cupool import raw

NO_GPU = (raw.CUPOOL_ERROR_NO_DRIVER, raw.CUPOOL_ERROR_DRIVER_TOO_OLD, raw.CUPOOL_ERROR_NO_DEVICE)


def open_device() -> cupool.Device:
    try:
        return cupool.Device(0)
    except cupool.Error as error:
        if error.status not in NO_GPU:
            raise
        print(f"Python: no GPU, so using the host device ({error})")
        return cupool.Device("host")


def main() -> None:
    device = open_device()
    pool = cupool.Pool(device, name="demo")
    sent = array("I", range(0, 7 << 18, 7))
    received = array("I", [0]) * len(sent)

    # A buffer is freed by close, `with` or the collector. A raw block is ours until cupool.free.
    with pool.upload(sent) as buffer:
        block = pool.alloc(buffer.nbytes)
        device.stream.copy(block, buffer, wait=False)
        device.stream.copy(received, block)
        cupool.free(block)
    if received != sent:
        sys.exit("Python: the bytes came back changed")

    stats = pool.stats()
    print(f"Python: {buffer.nbytes} bytes came back intact from {device.info.name}")
    print(
        f"    {stats.alloc_count} allocated, {stats.free_count} freed; "
        f"bytes: {stats.live_bytes} live, {stats.peak_live_bytes} at peak, "
        f"{stats.idle_bytes} idle, {stats.reserved_bytes} reserved"
    )


if __name__ == "__main__":
    main()
