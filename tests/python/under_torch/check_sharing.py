"""Tensors that cross torch.multiprocessing."""

import os
import signal
import subprocess
import time

import peer
import pytest
import torch
from torch.multiprocessing.reductions import reduce_tensor

ALLOCATOR = os.environ["ALLOCATOR"]
CONTEXT = torch.multiprocessing.get_context("spawn")
MIB = 1 << 20

can_send = pytest.mark.skipif(ALLOCATOR == "default", reason="that pool cannot send")


class Peer:
    def __init__(self, *arguments, allocator=ALLOCATOR):
        self.pipe, theirs = CONTEXT.Pipe()
        given = theirs, peer.Installs(allocator), list(arguments)
        self.process = CONTEXT.Process(target=peer.serve, args=given, daemon=True)
        self.process.start()
        theirs.close()

    def __call__(self, *message):
        self.pipe.send(message)
        assert self.pipe.poll(200)
        return self.pipe.recv()

    def kill(self):
        self.process.kill()
        self.process.join()


def full(value, mib=64):
    torch.cuda._sleep(100_000_000)
    return torch.full((mib * MIB // 4,), float(value), device="cuda")


def reserved_settles_below(nbytes):
    end = time.monotonic() + 20
    while torch.cuda.memory_reserved() >= nbytes and time.monotonic() < end:
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
    return torch.cuda.memory_reserved() < nbytes


@can_send
def test_arguments_views_and_dropped_tensors_arrive_and_come_back():
    grid = torch.arange(24.0, device="cuda").view(4, 6)
    other = Peer(grid[1, ::2], grid[:, 5])
    assert other(peer.read) == [[6, 8, 10], [5, 11, 17, 23]]
    other(peer.add_late, 100)
    assert grid[1].tolist() == [106, 7, 108, 9, 110, 111]
    assert other(peer.read_reduced, *reduce_tensor(full(4))) == 4
    late = full(0)
    torch.cuda._sleep(2_000_000_000)
    other.pipe.send((peer.mean, late.fill_(5)))
    assert not torch.cuda.current_stream().query() and other.pipe.recv() == 5
    del late

    twice = full(6, 256)
    assert other(peer.mean, twice[:8], twice[8:]) == 6
    del twice

    for value in range(6):
        other.pipe.send((peer.keep, full(value, 1 + 50 * value)))
    fillers = [full(9, 1 + 50 * value) for value in range(6)]
    assert [other.pipe.recv() for _ in range(6)] == [None] * 6
    fillers = [full(9, 1 + 50 * value) for value in range(6)]
    assert other(peer.read) == list(range(6))
    other(peer.add_late, 1)
    fillers += [full(9, 1 + 50 * value) for value in range(6)]
    assert all(each.min() == each.max() == 9 for each in fillers)
    del fillers
    assert reserved_settles_below(50 * MIB)
    other.kill()


@can_send
def test_a_queue_carries_a_tensor():
    queue = CONTEXT.Queue()
    process = CONTEXT.Process(target=peer.double, args=(peer.Installs(ALLOCATOR), queue))
    process.start()
    queue.put(tensor := full(3))
    process.join(200)
    assert process.exitcode == 0 and tensor.min() == tensor.max() == 6


@can_send
def test_a_killed_receiver_strands_nothing(pool):
    other = Peer()
    other(peer.keep, full(1, 256))
    forked = other(peer.keep_busy_and_fork)
    try:
        torch.cuda.empty_cache()
        assert pool.stats().sent_buffers == 1 and torch.cuda.memory_reserved() >= 256 * MIB
        other.process.kill()
        assert reserved_settles_below(50 * MIB) and pool.stats().sent_buffers == 0
        assert full(5, 256).mean() == 5
    finally:
        os.kill(forked, signal.SIGKILL)


@can_send
def test_a_tensor_that_is_never_read_is_not_stranded(pool):
    ours, theirs = CONTEXT.Pipe()
    queue = CONTEXT.Queue()
    with theirs:
        stalled = subprocess.Popen(["sleep", "100"], pass_fds=[theirs.fileno()])
    try:
        ours.send(full(1, 256))
        queue.put(full(2, 256))
        queue.close()
        queue.join_thread()
        assert reserved_settles_below(400 * MIB) and pool.stats().sent_buffers == 1
    finally:
        stalled.kill()
        stalled.wait()
    assert reserved_settles_below(50 * MIB) and pool.stats().sent_buffers == 0


def test_a_tensor_outlasts_its_killed_sender(pool):
    other = Peer()
    tensor = other(peer.make, 5.0)
    other.kill()
    assert full(9).mean() == 9 and tensor.add_(1).mean() == 6


def test_where_a_tensor_cannot_cross_the_receiver_raises(pool):
    other = Peer(allocator="pytorch" if ALLOCATOR == "expandable" else ALLOCATOR)
    if ALLOCATOR == "default":
        assert "could not send this tensor" in other(peer.keep, full(1))
        assert reserved_settles_below(50 * MIB)
    else:
        assert "future version" in other(peer.keep, full(1, 1))
        with pytest.raises(RuntimeError, match="process without cupool"):
            other(peer.make, 1.0)
    other.kill()
