"""Measures what privacy costs on the mlp workload, and sets DP-SGD beside Opacus.

Usage: python3 fl-algos/privacy/benches/overhead.py target/release/fl

It needs PyTorch and Opacus. Each figure is the median of interleaved runs.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import opacus
import torch

CONFIG = Path(__file__).parents[3] / "configs/peers/mlp.toml"
REPEATS, ROWS, BATCH = 5, 600, 10
POISSON = ["selection.name=poisson", "selection.rate=0.1"]
MASKING = ["secure_aggregation.name=masking"]
PHASES = ["keys", "shares", "masked_update", "unmasking"]


def rounds(keys: list[str], workers: int = 2) -> list[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.argv[1], "run", str(CONFIG), f"--workers={workers}", f"--out={scratch}/run"]
        subprocess.run(command + [f"--set={it}" for it in keys], check=True, capture_output=True)
        lines = Path(scratch, "run/rounds.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def round_time(keys: list[str], workers: int = 2) -> float:
    """The mean over all rounds but the last, which is evaluated."""
    return statistics.mean(it["seconds"] for it in rounds(keys, workers)[:-1])


def masking_time(cohort: int) -> float:
    keys = ["rounds=1", "selection.name=all", f"partition.clients={cohort}", "local.steps=1"]
    seconds = rounds(keys + MASKING)[0]["client_seconds"]
    return sum(seconds[phase] for phase in PHASES) / cohort


def opacus_epoch(mode: str) -> float:
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(linear(784, 200), relu(), linear(200, 200), relu(), linear(200, 10))
    x, y = torch.rand(ROWS, 784), torch.randint(10, (ROWS,))
    criterion = torch.nn.CrossEntropyLoss()
    model, optimizer, *rest = opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        criterion=criterion,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), BATCH),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    criterion = rest[0] if mode == "ghost" else criterion
    started = time.perf_counter()
    # Indexing is quicker than its loader.
    for _ in range(ROWS // BATCH):
        chosen = torch.rand(ROWS) < BATCH / ROWS
        optimizer.zero_grad()
        criterion(model(x[chosen]), y[chosen]).backward()
        optimizer.step()
    return time.perf_counter() - started


def compare(title: str, timers: dict[str, Callable[[], float]]) -> None:
    times = zip(*([timer() for timer in timers.values()] for _ in range(REPEATS)), strict=True)
    medians = [statistics.median(it) for it in times]
    print(title)
    for name, median in zip(timers, medians, strict=True):
        print(f"  {name:18}{1000 * median:8.1f} ms{median / medians[0]:7.2f}", flush=True)


def main() -> None:
    torch.set_num_threads(1)
    noise = ["privacy.noise_multiplier=0.1", "privacy.clip=0.1"]
    central = [*POISSON, "privacy.name=central", *noise]
    compare(
        "A round, by poisson",
        {"FedAvg": partial(round_time, POISSON), "central": partial(round_time, central)},
    )
    compare(
        "A round of 10",
        {"FedAvg": partial(round_time, []), "masking": partial(round_time, MASKING)},
    )
    one = ["rounds=6", "selection.per_round=1", "privacy.name=dp-sgd", "privacy.noise_multiplier=1"]
    peers = {f"Opacus, {mode}": partial(opacus_epoch, mode) for mode in ["hooks", "ghost"]}
    compare("A client's epoch on one thread", {"dp-sgd": partial(round_time, one, 1), **peers})
    compare(
        "A client's masking", {f"cohort of {it}": partial(masking_time, it) for it in [100, 1000]}
    )


if __name__ == "__main__":
    main()
