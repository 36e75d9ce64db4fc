"""The workloads' data, held on the device. It needs PyTorch alone."""

import gzip
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from workload import Data

DIGITS = Path(__file__).resolve().parents[2] / "fl-data" / "assets" / "digits.csv.gz"


class Rows(NamedTuple):
    # Images as bytes with the channel last, which a client scales when it trains; or tokens.
    x: Tensor
    y: Tensor


class Loaded(NamedTuple):
    train: Rows
    test: Rows
    classes: int
    # Turns some of `x` into a network's input.
    prepare: Callable[[Tensor], Tensor]


def read(folder: Path, pattern: str) -> bytes:
    """The first file of that name, at any depth."""
    path = min(folder.rglob(pattern), default=None)
    if path is None:
        raise SystemExit(f"{folder} has no {pattern}")
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def to_tensor(raw: bytes) -> Tensor:
    return torch.frombuffer(bytearray(raw), dtype=torch.uint8)


def idx(folder: Path, split: str) -> Rows:
    x = to_tensor(read(folder, f"{split}-images-idx3-ubyte*"))[16:]
    y = to_tensor(read(folder, f"{split}-labels-idx1-ubyte*"))[8:]
    return Rows(x.view(-1, 28, 28, 1), y.long())


def cifar(folder: Path, batches: list[str]) -> Rows:
    records = torch.cat([to_tensor(read(folder, f"{it}.bin")) for it in batches]).view(-1, 3073)
    x = records[:, 1:].view(-1, 3, 32, 32).permute(0, 2, 3, 1)
    return Rows(x.contiguous(), records[:, 0].long())


def digits() -> Rows:
    lines = gzip.decompress(DIGITS.read_bytes()).decode().split()
    table = torch.tensor([[int(it) for it in line.split(",")] for line in lines])
    return Rows(table[:, :64].byte().view(-1, 8, 8, 1), table[:, 64])


def characters(folder: Path, length: int) -> tuple[Rows, int]:
    """Rows of text, and the size of the vocabulary, which like fl's has a token for the unknown."""
    known, tokens = to_tensor(read(folder, "input.txt")).unique(return_inverse=True)
    windows = tokens.unfold(0, length + 1, length) + 1
    return Rows(windows[:, :-1].contiguous(), windows[:, 1:].contiguous()), len(known) + 1


def hold_out(rows: Rows, share: float) -> tuple[Rows, Rows]:
    # Its own generator, so that every process of a peer has the same split.
    order = torch.randperm(len(rows.x), generator=torch.Generator().manual_seed(0))
    count = round(share * len(order))
    test, train = order[:count], order[count:]
    return Rows(rows.x[train], rows.y[train]), Rows(rows.x[test], rows.y[test])


def channels_first(x: Tensor) -> Tensor:
    """A view. Grey images get plain strides, which leave the choice of layout to the weights."""
    return x.view(-1, 1, *x.shape[1:3]) if x.shape[3] == 1 else x.permute(0, 3, 1, 2)


def scaler(data: Data, images: Tensor) -> Callable[[Tensor], Tensor]:
    if data.scale == "unit":
        white = 16 if data.name == "digits" else 255
        return lambda x: channels_first(x / white)
    levels = torch.arange(256.0)
    counts = torch.stack([it.flatten().bincount(minlength=256) for it in images.unbind(3)])
    shares = counts / counts.sum(1, keepdim=True)
    mean = shares @ levels
    deviation = (shares @ levels**2 - mean**2).sqrt()
    shift, factor = (-mean / deviation).to(data.device), (1 / deviation).to(data.device)
    return lambda x: channels_first(torch.addcmul(shift, x, factor))


@cache
def load(data: Data) -> Loaded:
    classes, test = 10, None
    if data.name == "shakespeare":
        train, classes = characters(data.folder, data.length)
    elif data.name == "digits":
        train = digits()
    elif data.name == "cifar10":
        train = cifar(data.folder, [f"data_batch_{number}" for number in range(1, 6)])
        test = cifar(data.folder, ["test_batch"])
    else:
        train, test = idx(data.folder, "train"), idx(data.folder, "t10k")
    if data.test or test is None:
        train, test = hold_out(train, data.test or 0.2)
    prepare = (lambda x: x) if data.name == "shakespeare" else scaler(data, train.x)
    train, test = (Rows(it.x.to(data.device), it.y.to(data.device)) for it in [train, test])
    return Loaded(train, test, classes, prepare)
