"""Checks that test_torch.py runs in processes of their own, since installing is for good.

ALLOCATOR is "default", "expandable" or "pytorch". Most checks are ordinary PyTorch code,
and passing on PyTorch's own allocator shows that they ask only for what it does.
"""

import gc
import os

import pytest
import torch
from torch import distributed

import cupool

ALLOCATOR = os.environ["ALLOCATOR"]
POOL = None
if ALLOCATOR != "pytorch":
    POOL = cupool.Pool(cupool.Device(0), expandable=ALLOCATOR == "expandable")
    cupool.torch.install(POOL)
    assert torch.cuda.get_allocator_backend() == "cupool"


@pytest.fixture
def pool():
    return POOL or pytest.skip("it is for cupool alone")


@pytest.fixture
def quarantines():
    """Whether freed blocks are held back, and so still count as active."""
    return os.environ.get("CUPOOL_CHECK") == "1"


@pytest.fixture
def train():
    """Gives the losses of a few steps, on the same batches each time.

    SGD is the default, since AdamW would hide a gradient of the wrong size. The GPU runs behind the
    host while another stream allocates, since a sync at each step would hide every race.
    """

    def losses_of(model, *, shape=(64, 256), steps=4, method=torch.optim.SGD, rate=0.1):
        optimizer = method(model.parameters(), rate)
        torch.manual_seed(1)
        losses, loader, batches = [], torch.cuda.Stream(), []
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(torch.randn(shape, device="cuda")).square().mean()
            loss.backward()
            torch.cuda._sleep(50_000_000)
            optimizer.step()
            losses.append(loss.detach().clone())
            with torch.cuda.stream(loader):
                batches += [torch.full((size,), 9.0, device="cuda") for size in (1 << 16, 1 << 23)]
            loader.synchronize()
        return [each.item() for each in losses]

    return losses_of


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    store, gpu = tmp_path_factory.mktemp("nccl") / "store", torch.device("cuda:0")
    distributed.init_process_group("nccl", f"file://{store}", rank=0, world_size=1, device_id=gpu)
    yield distributed.group.WORLD._get_backend(gpu)
    distributed.destroy_process_group()


@pytest.fixture(autouse=True)
def clean_start():
    torch.cuda.init()
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
