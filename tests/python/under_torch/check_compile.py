"""torch.compile, by default and with CUDA graphs."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch._inductor import cudagraph_trees


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_trains_as_an_eager_one_does(train, mode):
    eager = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)).cuda()
    compiled = torch.compile(copy.deepcopy(eager), mode=mode)
    train = functools.partial(train, shape=(64, 128), steps=6)
    assert train(compiled) == pytest.approx(train(eager), rel=1e-3)


def test_graphs_that_branch_restore_the_allocators_state():
    @torch.compile(mode="reduce-overhead")
    def branching(value, left):
        doubled = value * 2
        torch._dynamo.graph_break()
        return (doubled + 1).sin() if left else (doubled - 1).cos() + doubled

    for step in range(12):
        torch.compiler.cudagraph_mark_step_begin()
        value, left = torch.randn(1 << 20, device="cuda"), step // 3 % 2 == 0
        expected = (value * 2 + 1).sin() if left else (value * 2 - 1).cos() + value * 2
        assert torch.allclose(branching(value, left), expected, atol=1e-4)
    assert cudagraph_trees.get_container(0).tree_manager.debug_checkpointing_counter
