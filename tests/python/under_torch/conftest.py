"""Checks that test_torch.py runs in processes of their own, since installing is for good.

ALLOCATOR is "default", "expandable" or "pytorch". Most checks are ordinary PyTorch code, and
passing on PyTorch's own allocator shows that they ask only for what it does.
"""

import gc
import os

import pytest
import torch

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


@pytest.fixture(autouse=True)
def clean_start():
    torch.cuda.init()
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
