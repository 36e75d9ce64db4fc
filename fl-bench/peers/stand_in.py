"""Pictures in CIFAR-10's format and number, which a network can learn, made without a download."""

from pathlib import Path

import torch

RECORD = 1 + 3 * 32 * 32
# Fewer than CIFAR-10's, since evaluation is not what is timed.
TEST_ROWS = 500


def write(folder: Path) -> None:
    """Each picture is its class's pattern of 4 by 4 coloured squares, under noise."""
    folder.mkdir(parents=True)
    generator = torch.Generator().manual_seed(0)
    squares = torch.randint(64, (10, 3, 4, 4), dtype=torch.uint8, generator=generator)
    patterns = squares.repeat_interleave(8, 2).repeat_interleave(8, 3).flatten(1)
    batches = {f"data_batch_{number}": 10_000 for number in range(1, 6)}
    for name, rows in {**batches, "test_batch": TEST_ROWS}.items():
        raw = bytearray(rows * RECORD)
        records = torch.frombuffer(raw, dtype=torch.uint8).view(rows, RECORD)
        labels = torch.randint(10, (rows,), generator=generator)
        records[:, 0] = labels
        records[:, 1:].random_(192, generator=generator).add_(patterns[labels])
        (folder / f"{name}.bin").write_bytes(raw)
