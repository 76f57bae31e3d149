"""cuDNN, Transformers, Lightning, DDP and FSDP."""

import copy
import functools

import pytest
import torch
from torch import nn


def test_cudnn_benchmarks_its_algorithms():
    model = nn.Sequential(nn.Conv2d(16, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 5))
    images = torch.randn(8, 16, 64, 64)
    expected = model(images)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        result = model.cuda()(images.cuda())
        result.sum().backward()
    assert torch.allclose(result.cpu(), expected, atol=1e-3)


def test_transformers_loads_generates_and_trains(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=512, n_embd=128, n_layer=2, n_head=2)
    original = transformers.GPT2LMHeadModel(config).eval()
    original.save_pretrained(tmp_path)
    prompt, options = torch.arange(8)[None], {"max_new_tokens": 8, "do_sample": False}
    expected = original.generate(prompt, **options)
    for device_map in ("cuda", "auto"):
        model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path, device_map=device_map)
        assert torch.equal(model.generate(prompt.cuda(), **options).cpu(), expected)

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(512, (16, 32))]
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=3, skip_memory_metrics=False, report_to=[], save_strategy="no"
    )
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path, device_map="cuda")
    metrics = transformers.Trainer(model, arguments, train_dataset=rows).train().metrics
    assert metrics["train_mem_gpu_alloc_delta"] > 0 and metrics["train_mem_gpu_peaked_delta"] > 0


def test_lightning_monitors_the_device(tmp_path):
    lightning = pytest.importorskip("lightning.pytorch")
    # Looking for a cluster would start MPI.
    environments = pytest.importorskip("lightning.fabric.plugins.environments")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(64, 64)

        def training_step(self, batch, index):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    logger = lightning.loggers.CSVLogger(tmp_path)
    trainer = lightning.Trainer(
        max_steps=3,
        devices=1,
        logger=logger,
        log_every_n_steps=1,
        enable_checkpointing=False,
        callbacks=[lightning.callbacks.DeviceStatsMonitor()],
        plugins=[environments.LightningEnvironment()],
    )
    logged = {}
    logger.log_metrics = lambda metrics, step=None: logged.update(metrics)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.randn(32, 64), batch_size=8))
    sizes = [
        value for name, value in logged.items() if name.endswith("allocated_bytes.all.current")
    ]
    assert sizes and min(sizes) > 0


@pytest.mark.parametrize(("method", "rate"), [(torch.optim.SGD, 0.1), (torch.optim.AdamW, 0.01)])
def test_one_rank_of_ddp_and_fsdp_trains_as_the_bare_model_does(train, one_rank, method, rate):
    from torch.distributed import fsdp

    def shard_each_layer(model):
        for layer in (model[0], model[2], model):
            fsdp.fully_shard(layer)
        return model

    model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()
    train = functools.partial(train, shape=(32, 256), method=method, rate=rate)
    expected = train(copy.deepcopy(model))
    for wrap in (
        nn.parallel.DistributedDataParallel,
        fsdp.FullyShardedDataParallel,
        shard_each_layer,
    ):
        assert train(wrap(copy.deepcopy(model))) == pytest.approx(expected, rel=1e-4)
