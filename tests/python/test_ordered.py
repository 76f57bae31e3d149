"""With ordered=True a mark, copy or fill delays a block's reuse, and makes no stream wait."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import cupool

SIZE = 8

# Each uses a block of another stream's on stream s, where mine is at home.
ENQUEUED = {
    "mark_used": lambda s, block, mine, **how: cupool.mark_used(block.ptr, s, **how),
    "Buffer.mark_used": lambda s, block, mine, **how: block.mark_used(s, **how),
    "Buffer.copy_from": lambda s, block, mine, **how: block.copy_from(mine, s, wait=False, **how),
    "Buffer.copy_to": lambda s, block, mine, **how: block.copy_to(mine, s, wait=False, **how),
    "Buffer.copy_from, no stream": lambda s, block, mine, **how: mine.copy_from(
        block, wait=False, **how
    ),
    "Buffer.copy_to, no stream": lambda s, block, mine, **how: mine.copy_to(
        block, wait=False, **how
    ),
    "Buffer.fill": lambda s, block, mine, **how: block.fill(1, s, wait=False, **how),
    "Stream.copy": lambda s, block, mine, **how: s.copy(mine, block, wait=False, **how),
    "Stream.copy_2d": lambda s, block, mine, **how: s.copy_2d(
        block, 4, mine, 4, 2, 2, wait=False, **how
    ),
    "Stream.copy_batch": lambda s, block, mine, **how: s.copy_batch(
        [(mine, block)], wait=False, **how
    ),
    "Stream.fill": lambda s, block, mine, **how: s.fill(block.ptr, 1, SIZE, wait=False, **how),
}
WAITING = {
    "Buffer.copy_from, waiting": lambda s, block, mine, **how: mine.copy_from(block, **how),
    "Buffer.fill, waiting": lambda s, block, mine, **how: block.fill(1, s, **how),
    "Buffer.tobytes": lambda s, block, mine, **how: block.tobytes(s, **how),
    "Pool.upload": lambda s, block, mine, **how: cupool.Pool.of(mine.ptr).upload(block, s, **how),
}
WAYS = ENQUEUED | WAITING


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("how", [{}, {"ordered": True}], ids=["default", "ordered"])
def test_only_the_default_waits_for_the_blocks_own_stream(on_gpu, gate, way, how):
    a, b = on_gpu.a, on_gpu.b
    block, mine = on_gpu.pool.buffer(SIZE, a), on_gpu.pool.buffer(SIZE, b)
    b.wait_stream(a)
    gate.hold(a)

    def use():
        WAYS[way](b, block, mine, **how)
        # A sync would also run the slow frees of earlier tests, which wait for the held stream.
        while not b.query():
            time.sleep(0.001)

    with ThreadPoolExecutor(1) as thread:
        used = thread.submit(use)
        finished = bool(wait([used], timeout=20 if how else 0.1).done)
        held = not a.query()
        gate.open()
        used.result()
    assert held and finished == bool(how)


@pytest.mark.parametrize("way", ENQUEUED)
def test_an_ordered_use_still_delays_reuse(on_gpu, gate, way):
    pool, a, b = on_gpu.pool, on_gpu.a, on_gpu.b
    mine = pool.buffer(SIZE, b)
    with pool.buffer(SIZE, a) as unused:
        address = unused.ptr
    block = pool.buffer(SIZE, a)
    assert block.ptr == address
    b.wait_stream(a)
    gate.hold(b)
    ENQUEUED[way](b, block, mine, ordered=True)
    block.close()
    with pool.buffer(SIZE, a) as other:
        assert other.ptr != address
        a.synchronize()
        assert pool.stats().queued_bytes > 0
        gate.open()
        b.synchronize()
        a.synchronize()
        assert pool.stats().queued_bytes == 0


def test_ordered_copies_and_fills_move_their_bytes(rig):
    block = rig.pool.buffer(4, rig.a)
    rig.b.wait_stream(rig.a)
    block.fill(7, rig.b, wait=False, ordered=True)
    block.copy_from(b"ab", rig.b, ordered=True)
    assert block.tobytes(rig.b, ordered=True) == b"ab\7\7"
