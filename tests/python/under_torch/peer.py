"""The other process of check_sharing.py. It runs the functions that it is sent."""

import os
import time

import torch

import cupool

kept = []


def serve(pipe, _, arguments):
    kept.extend(arguments)
    arguments.clear()
    while True:
        try:
            pipe.send(call(*pipe.recv()))
        except RuntimeError as error:
            pipe.send(str(error))


class Installs:
    """Unpickling this installs cupool, before the arguments that follow it arrive."""

    def __init__(self, allocator):
        self.allocator = allocator

    def __reduce__(self):
        return install, (self.allocator,)


def install(allocator):
    if allocator != "pytorch":
        cupool.torch.install()


def call(function, *arguments):
    return function(*arguments)


def keep(*tensors):
    kept.extend(tensors)


def read():
    return [each.tolist() if each.numel() < 10 else each.double().mean().item() for each in kept]


def mean(*tensors):
    return torch.cat(tensors).double().mean().item()


def read_reduced(rebuild, arguments):
    return mean(rebuild(*arguments))


def add_late(amount):
    """Adds to the kept tensors behind a long kernel, and drops them."""
    torch.cuda._sleep(200_000_000)
    for each in kept:
        each.add_(amount)
    kept.clear()


def make(value):
    kept.append(torch.full((1 << 24,), value, device="cuda"))
    return kept[-1]


def keep_busy_and_fork():
    torch.cuda._sleep(20_000_000_000)
    kept[0].add_(1)
    if not (child := os.fork()):
        time.sleep(60)
        os._exit(0)
    return child


def double(_, queue):
    queue.get(timeout=100).mul_(2)
    torch.cuda.synchronize()
