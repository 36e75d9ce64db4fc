"""Loads a run's mlp into PyTorch, and scores it on MNIST's test images.

fl run configs/mnist/iid.toml --out runs/iid
python3 docs/load_in_pytorch.py runs/iid ~/.cache/fl/data/mnist
"""

import gzip
import json
import sys
import tomllib
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn


class Mlp(nn.Module):
    """The attributes have the names of fl's tensors."""

    def __init__(self, hidden: list[int]) -> None:
        super().__init__()
        sizes = [784, *hidden]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes))
        self.heads = nn.ModuleList([nn.Linear(sizes[-1], 10)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x).relu()
        return self.heads[0](x)


def read_idx(path: Path, header: int) -> torch.Tensor:
    """The bytes of an IDX file, which may be gzipped."""
    plain = path.exists()
    raw = path.read_bytes() if plain else gzip.decompress(path.with_suffix(".gz").read_bytes())
    return torch.frombuffer(bytearray(raw[header:]), dtype=torch.uint8)


def main(run: Path, mnist: Path) -> None:
    config = tomllib.loads((run / "config.toml").read_text())
    model = Mlp(config["model"]["hidden"])
    model.load_state_dict(load_file(run / "model.safetensors"))

    images = read_idx(mnist / "t10k-images-idx3-ubyte", 16).view(-1, 784) / 255
    labels = read_idx(mnist / "t10k-labels-idx1-ubyte", 8)
    with torch.no_grad():
        correct = int((model(images).argmax(1) == labels).sum())
    reported = json.loads((run / "summary.json").read_text())["test_accuracy"]
    print(f"PyTorch {correct / len(labels):.2%}, fl {reported:.2%}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
