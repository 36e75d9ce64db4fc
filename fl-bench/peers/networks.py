"""fl's models in PyTorch, layer for layer.

They are written for speed: channels-last convolutions, pooling before ReLU, ReLU in place, one
product for a block's queries, keys and values, and fused attention.
"""

import torch
from rows import load
from torch import Tensor, nn
from torch.nn import functional as F
from workload import Workload


def dense(widths: list[int], classes: int) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(True)]
    return [*layers, nn.Linear(widths[-1], classes)]


def pooled(inputs: int, outputs: int, side: int, padding: int = 0) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, side, padding=padding), nn.MaxPool2d(2), nn.ReLU(True)]


def batch_norm(channels: int) -> nn.Module:
    norm = nn.BatchNorm2d(channels)
    # Nothing reads this counter, and it would cost a call in each step.
    norm.num_batches_tracked = None
    return norm


def mean_and_head(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]


def pfl_cnn(colours: int, side: int, classes: int) -> list[nn.Module]:
    convs = [nn.Conv2d(colours, 32, 3), nn.ReLU(True), *pooled(32, 64, 3), nn.Dropout(0.25)]
    *hidden, head = dense([64 * ((side - 4) // 2) ** 2, 128], classes)
    return [*convs, *hidden, nn.Dropout(0.5), head]


def convnet(colours: int, channels: list[int], classes: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(zip([colours, *channels], channels, strict=False)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), batch_norm(outputs)]
        layers += [nn.MaxPool2d(2)] if index + 1 < len(channels) else []
        layers.append(nn.ReLU(True))
    return layers + mean_and_head(channels[-1], classes)


class Residual(nn.Module):
    """A pre-activation block."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = batch_norm(inputs), batch_norm(outputs)
        self.first = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.second = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.first_norm(x).relu_()
        branch = self.second(self.second_norm(self.first(activated)).relu_())
        return branch.add_(x if self.shortcut is None else self.shortcut(activated))


def resnet18(colours: int, channels: list[int], classes: int) -> list[nn.Module]:
    inputs = channels[0]
    layers: list[nn.Module] = [nn.Conv2d(colours, inputs, 3, padding=1, bias=False)]
    for stage, outputs in enumerate(channels):
        layers += [Residual(inputs, outputs, 2 if stage else 1), Residual(outputs, outputs, 1)]
        inputs = outputs
    return [*layers, batch_norm(inputs), nn.ReLU(True), *mean_and_head(inputs, classes)]


# The defaults of fl's transformer.
WIDTH, HEADS, FEED_FORWARD, BLOCKS, DROPOUT = 128, 8, 2048, 3, 0.1


class Embeddings(nn.Module):
    def __init__(self, vocabulary: int, length: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(length, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.tokens(tokens) + self.positions.weight


class Attention(nn.Module):
    """A causal post-norm block."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs, self.output = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, FEED_FORWARD), nn.Linear(FEED_FORWARD, WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.inputs(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = self.first_norm(x + self.dropout(self.output(mixed.transpose(1, 2).flatten(2))))
        return self.second_norm(x + self.dropout(self.down(self.dropout(F.gelu(self.up(x))))))


def transformer(vocabulary: int, length: int) -> list[nn.Module]:
    return [
        *[Embeddings(vocabulary, length), nn.LayerNorm(WIDTH), nn.Dropout(DROPOUT)],
        *[Attention() for _ in range(BLOCKS)],
        *[nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH)],
        *[nn.Flatten(0, 1), nn.Linear(WIDTH, vocabulary)],
    ]


def build(workload: Workload) -> nn.Module:
    """The network, on the device. Its logits have a row for each label."""
    loaded, (name, sizes) = load(workload.data), workload.network
    row, classes = loaded.train.x[0], loaded.classes
    side, colours, features = len(row), row.shape[-1], row.numel()
    channels = list(sizes or [64, 128, 256, 512])
    makers = {
        "linear": lambda: dense([features], classes),
        "mlp": lambda: dense([features, *(sizes or [200, 200])], classes),
        "lenet": lambda: [
            *pooled(colours, 6, 5),
            *pooled(6, 16, 5),
            *dense([16 * (side // 4 - 3) ** 2, 120, 84], classes),
        ],
        "cnn": lambda: [
            *pooled(colours, 32, 5, padding=2),
            *pooled(32, 64, 5, padding=2),
            *dense([64 * (side // 4) ** 2, 512], classes),
        ],
        "pfl-cnn": lambda: pfl_cnn(colours, side, classes),
        "convnet": lambda: convnet(colours, channels, classes),
        "resnet18": lambda: resnet18(colours, channels, classes),
        "transformer": lambda: transformer(classes, side),
    }
    if name not in makers:
        raise SystemExit(f"the peers have no model {name}")
    # On pictures this small, oneDNN and channels-last cost a CPU more to set up than they save.
    is_tiny = side <= 8
    torch.backends.mkldnn.enabled = not is_tiny
    layout = torch.contiguous_format if is_tiny else torch.channels_last
    return nn.Sequential(*makers[name]()).to(workload.data.device, memory_format=layout)
