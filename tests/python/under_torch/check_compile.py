"""torch.compile, by default and with CUDA graphs."""

import copy

import pytest
import torch
from torch import nn
from torch._inductor import cudagraph_trees


def train(model, forward):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(1)
    losses = []
    for _ in range(6):
        optimizer.zero_grad()
        loss = forward(torch.randn(64, 128, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_trains_as_an_eager_one_does(mode):
    eager = nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)).cuda()
    model = copy.deepcopy(eager)
    losses = train(model, torch.compile(model, mode=mode))
    assert losses == pytest.approx(train(eager, eager), rel=1e-3)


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
