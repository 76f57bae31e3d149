"""Trains a model of GPT-2 small's shape on the named allocator, and prints JSON."""

import json
import os
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch import nn

import cupool

WORDS, WIDTH, HEADS, LAYERS, CONTEXT, BATCH, STEPS = 50257, 768, 12, 12, 1024, 8, 50


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        nn.init.normal_(self.words.weight, std=0.02)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(LAYERS)
        )
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        hidden = self.words(tokens) + self.places.weight[:length]
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.norm(hidden) @ self.words.weight.T


def step(model, optimizer, length):
    tokens = torch.randint(1000, (BATCH, length + 1))
    with torch.autocast("cuda", torch.bfloat16):
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def main():
    ours = sys.argv[1] == "cupool"
    if ours:
        cupool.torch.install()
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    lengths = torch.randint(128, CONTEXT + 1, (STEPS,)).tolist()
    torch.set_default_device("cuda")
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    # This loads the kernels.
    step(model, optimizer, 16).item()

    start = time.perf_counter()
    losses = torch.stack([step(model, optimizer, length) for length in lengths]).tolist()
    seconds = time.perf_counter() - start
    pool = cupool.Device(0).pool
    reserved = pool.stats().peak_reserved_bytes if ours else torch.cuda.max_memory_reserved()
    print(json.dumps({"seconds": seconds, "reserved": reserved, "losses": losses}))


if __name__ == "__main__":
    main()
