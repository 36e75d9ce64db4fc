"""A workload, read from the config that fl runs, so that the two cannot drift apart."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

# What the peers follow. With any other key they would do other work than fl, so it is refused.
FOLLOWED = {
    "rounds": None,
    "data.name": ["mnist", "fashion-mnist", "cifar10", "digits", "shakespeare"],
    "data.scale": ["unit", "standard"],
    "data.test": None,
    "data.length": None,
    "partition.name": ["iid"],
    "partition.clients": None,
    "model.name": None,
    "model.hidden": None,
    "model.channels": None,
    "algorithm.name": ["fedavg"],
    # The clients are of one size, so both weightings give the plain mean.
    "algorithm.weighting": None,
    "local.epochs": [1],
    "local.steps": None,
    "local.batch_size": None,
    "local.optimizer": ["sgd", "adam"],
    "local.lr": None,
    "local.momentum": None,
    "selection.name": ["uniform"],
    "selection.per_round": None,
    "eval.every": None,
    "checkpoint.every_s": None,
}


class Data(NamedTuple):
    name: str
    folder: Path
    scale: str
    # The share of the training rows that is held out, in place of the data's own test set.
    test: float | None
    length: int
    device: str


class Network(NamedTuple):
    name: str
    # `hidden` or `channels`; empty for the model's default.
    sizes: tuple[int, ...]


class Workload(NamedTuple):
    data: Data
    network: Network
    clients: int
    per_round: int
    batch: int
    # In place of one epoch.
    steps: int | None
    optimizer: str
    lr: float
    momentum: float
    rounds: int


def parse_toml(text: str) -> dict[str, Any]:
    # PyTorch also runs on Python 3.10, which has no tomllib.
    for name in ["tomllib", "tomli", "pip._vendor.tomli"]:
        try:
            return importlib.import_module(name).loads(text)
        except ImportError:
            continue
    raise SystemExit("error: reading TOML needs Python 3.11, or the package tomli")


def flatten(table: dict[str, Any]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            keys |= {f"{name}.{key}": it for key, it in value.items()}
        else:
            keys[name] = value
    return keys


def read_workload(config: Path, changes: list[str], data: Path, device: str) -> Workload:
    """`changes` are lines of TOML, such as `local.lr=0.1`."""
    keys = flatten(parse_toml(config.read_text(encoding="utf-8")))
    for change in changes:
        keys |= flatten(parse_toml(change))
    for key, value in keys.items():
        if key not in FOLLOWED or value not in (FOLLOWED[key] or [value]):
            raise SystemExit(f"the peers cannot follow {key} = {value!r}")
    return Workload(
        data=Data(
            name=keys["data.name"],
            folder=(data / keys["data.name"]).resolve(),
            scale=keys.get("data.scale", "unit"),
            test=keys.get("data.test"),
            length=keys.get("data.length", 80),
            device=device,
        ),
        network=Network(
            keys["model.name"], tuple(keys.get("model.hidden", keys.get("model.channels", [])))
        ),
        clients=keys["partition.clients"],
        per_round=keys["selection.per_round"],
        batch=keys["local.batch_size"],
        steps=keys.get("local.steps"),
        optimizer=keys.get("local.optimizer", "sgd"),
        lr=keys["local.lr"],
        momentum=keys.get("local.momentum", 0.0),
        rounds=keys["rounds"],
    )
