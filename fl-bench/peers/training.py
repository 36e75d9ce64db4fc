"""The workloads of configs/peers in PyTorch: their data, their models and a client's epoch.

It is written for speed: tensors in memory and no DataLoader, one model for each process,
channels-last convolutions, pooling before ReLU, and a step that goes around `torch.optim`.
pfl takes the data and the models, and has a training loop of its own.
"""

import gzip
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]


class Workload(NamedTuple):
    model: str
    folder: Path
    clients: int
    per_round: int
    batch: int
    lr: float
    rounds: int


def read_workload(config: Path, data: Path, rounds: int | None) -> Workload:
    """Reads the config that fl runs, so that the two cannot drift apart."""
    keys = tomllib.loads(config.read_text())
    return Workload(
        model=keys["model"]["name"],
        folder=(data / keys["data"]["name"]).resolve(),
        clients=keys["partition"]["clients"],
        per_round=keys["selection"]["per_round"],
        batch=keys["local"]["batch_size"],
        lr=keys["local"]["lr"],
        rounds=rounds or keys["rounds"],
    )


def build(name: str) -> nn.Module:
    convs, widths = {
        "linear": ([], [784]),
        "mlp": ([], [784, 200, 200]),
        "lenet": ([(1, 6, 0), (6, 16, 0)], [256, 120, 84]),
        "cnn": ([(1, 32, 2), (32, 64, 2)], [3136, 512]),
    }[name]
    layers = []
    for inputs, outputs, padding in convs:
        layers += [nn.Conv2d(inputs, outputs, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU(True)]
    layers.append(nn.Flatten())
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(True)]
    layers.append(nn.Linear(widths[-1], 10))
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@cache
def load(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """Images as bytes, which a client scales when it trains, and labels."""

    def idx(kind: str, header: int) -> Tensor:
        paths = sorted(folder.rglob(f"{split}-{kind}-ubyte*"))
        if not paths:
            raise SystemExit(f"{folder} has no {split}-{kind}-ubyte")
        raw = paths[0].read_bytes()
        raw = gzip.decompress(raw) if paths[0].suffix == ".gz" else raw
        return torch.from_numpy(np.frombuffer(raw, np.uint8, offset=header).copy())

    return idx("images-idx3", 16).view(-1, 1, 28, 28), idx("labels-idx1", 8).long()


def shard(workload: Workload, client: int) -> tuple[Tensor, Tensor]:
    """A client's rows, in a new order."""
    x, y = load(workload.folder, "train")
    size = len(x) // workload.clients
    rows = torch.randperm(size) + client * size
    return x.index_select(0, rows) / 255, y.index_select(0, rows)


local_model = cache(build)


def train(workload: Workload, weights: Weights, client: int) -> Weights:
    """One epoch. The result is valid until the next call."""
    model = local_model(workload.model)
    model.load_state_dict(weights)
    parameters = list(model.parameters())
    values = [parameter.detach() for parameter in parameters]
    x, y = shard(workload, client)
    for inputs, labels in zip(x.split(workload.batch), y.split(workload.batch), strict=True):
        loss = nn.functional.cross_entropy(model(inputs), labels)
        torch._foreach_add_(values, torch.autograd.grad(loss, parameters), alpha=-workload.lr)
    return model.state_dict()


def accuracy(workload: Workload, model: nn.Module) -> float:
    x, y = load(workload.folder, "t10k")
    with torch.inference_mode():
        guesses = torch.cat([model(batch / 255).argmax(1) for batch in x.split(500)])
    return float((guesses == y).float().mean())
