"""A trainer and an inference engine take turns on a GPU that cannot hold both.

Each pauses while the other works, and the trainer passes its weights on after every step. The
answers are compared with those of the same run in one process. It needs PyTorch and a GPU.
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch

import cupool.torch

ROUNDS, WIDTH = 20, 256
SHARE = 0.55  # of the GPU's free memory, which each side needs at least
MIB = 1 << 20

Weights = dict[str, torch.Tensor]


def new_model() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH)
    return torch.nn.Sequential(*layers).cuda()


class Trainer:
    """Most of its memory is activations, since a step has at least five tensors like its batch."""

    def __init__(self, nbytes: int) -> None:
        self.model = new_model()
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.rows = nbytes // (5 * 4 * WIDTH)

    def step(self, seed: int) -> None:
        torch.manual_seed(seed)
        batch = torch.randn(self.rows, WIDTH, device="cuda")
        self.optimizer.zero_grad()
        torch.nn.functional.mse_loss(self.model(batch), batch).backward()
        self.optimizer.step()

    def weights(self) -> Weights:
        return {name: each.clone() for name, each in self.model.state_dict().items()}


class Engine:
    """Most of its memory is a cache, which it fills anew for each answer."""

    def __init__(self, nbytes: int) -> None:
        self.model = new_model().requires_grad_(False)
        self.cache = torch.empty(nbytes // (4 * WIDTH), WIDTH, device="cuda")

    def answer(self, weights: Weights) -> list[float]:
        self.model.load_state_dict(weights)
        self.cache[:] = self.model(torch.ones(WIDTH, device="cuda"))
        return list(self.model(self.cache[-1]).tolist())


def in_one_process(nbytes: int) -> Iterator[list[float]]:
    trainer = Trainer(nbytes)
    for seed in range(ROUNDS):
        trainer.step(seed)
        yield Engine(nbytes).answer(trainer.weights())


def serve(nbytes: int, pipe: Any) -> None:
    cupool.torch.install()
    pool = cupool.Pool(cupool.Device(0), expandable=True, name="engine")
    with cupool.torch.region(pool):
        engine = Engine(nbytes)
    pool.pause(keep=False)
    pipe.send(pool.stats().peak_reserved_bytes)
    for _ in range(ROUNDS):
        weights = pipe.recv()
        pool.resume()
        answer = engine.answer(weights)
        del weights
        pool.pause(keep=False)
        pipe.send(answer)


def taking_turns(nbytes: int) -> Iterator[list[float]]:
    context = torch.multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    context.Process(target=serve, args=(nbytes, theirs), daemon=True).start()
    theirs.close()
    engine_bytes = pipe.recv()

    pool = cupool.Pool(cupool.Device(0), expandable=True, name="trainer")
    with cupool.torch.region(pool):
        trainer = Trainer(nbytes)
    for seed in range(ROUNDS):
        with cupool.torch.region(pool):
            trainer.step(seed)
        weights = trainer.weights()  # outside the region, so they stay on the GPU
        pool.pause()
        free, total = torch.cuda.mem_get_info()
        print(f"round {seed}: {(total - free) // MIB} MiB in use between the turns")
        pipe.send(weights)
        del weights
        yield pipe.recv()
        pool.resume()
    needs = [each // MIB for each in (pool.stats().peak_reserved_bytes, engine_bytes, total)]
    print("the trainer took {} MiB and the engine {}, on a GPU of {}".format(*needs))


def main() -> None:
    cupool.torch.install()
    nbytes = int(SHARE * torch.cuda.mem_get_info()[0])
    expected = list(in_one_process(nbytes))
    torch.cuda.empty_cache()
    if list(taking_turns(nbytes)) != expected:
        sys.exit("the answers differ from those in one process")
    print("every answer equals that in one process")


if __name__ == "__main__":
    main()
