"""One run of a workload of configs/peers, by fl or by a peer."""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import processes

HERE = Path(__file__).resolve().parent
CONFIGS = HERE.parents[1] / "configs" / "peers"
# Ray probes the network when it starts, and both it and torch.distributed listen on it.
NETWORKED = ["pfl-multi", "flower"]
COPIES = ["copies_to_device", "copies_from_device"]


class Setup(NamedTuple):
    fl: str
    data: Path
    device: str
    cores: int
    # Further flags and variables, for fl alone.
    flags: list[str]
    variables: dict[str, str] = {}
    deadline: float | None = None

    def fl_run(self, config: Path, out: Path) -> list[str]:
        device = [] if self.device == "cpu" else ["--device", self.device]
        return [self.fl, "run", str(config), "--out", str(out), *device, *self.flags]


class Run(NamedTuple):
    process: processes.Finished
    # Of each round after the first, without evaluation; in the workload of that name, of it alone.
    seconds: list[float]
    accuracy: float
    parameters: int
    # Those of `COPIES` that fl's summary has.
    copies: dict[str, object] = {}

    def check_parameters(self, fl: int | None) -> None:
        if fl is not None and self.parameters != fl:
            raise processes.Failure(f"{self.parameters} parameters, where fl has {fl}")


def sets(changes: list[str]) -> list[str]:
    return [word for change in changes for word in ["--set", change]]


def run_fl(setup: Setup, workload: str, changes: list[str], watch: bool = False) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        process = processes.run(
            setup.fl_run(CONFIGS / f"{workload}.toml", out) + sets(changes),
            watch_memory=watch,
            variables={"FL_DATA_DIR": str(setup.data), **setup.variables},
            deadline=setup.deadline,
        )
        rounds = [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
        summary = json.loads((out / "summary.json").read_text())
    seconds = [it["server_seconds"].get("evaluate", 0) for it in rounds[1:]]
    if workload != "evaluation":
        seconds = [it["seconds"] - own for it, own in zip(rounds[1:], seconds, strict=True)]
    copies = {name: summary[name] for name in COPIES if name in summary}
    return Run(process, seconds, summary["test_accuracy"], summary["parameters"], copies)


def run_peer(
    peer: str, setup: Setup, workload: str, changes: list[str], watch: bool = False
) -> Run:
    command = [sys.executable, HERE / "peers.py", peer, CONFIGS / f"{workload}.toml"]
    command += ["--data", setup.data, "--cores", setup.cores, "--device", setup.device]
    command += ["--evaluations"] if workload == "evaluation" else []
    if peer in NETWORKED:
        command = [*(processes.isolation() or []), *command]
    words = [*map(str, command), *sets(changes)]
    process = processes.run(words, watch_memory=watch, deadline=setup.deadline)
    lines = [line for line in process.stdout.splitlines() if line.startswith('{"seconds"')]
    if not lines:
        raise processes.Failure("no result")
    return Run(process, **json.loads(lines[-1]))


def device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", name):
        raise argparse.ArgumentTypeError(f"{name!r} is not cpu, cuda or cuda:N")
    return name


def gpu_name(device: str) -> str:
    """Asked of another process, so that this one holds none of the GPU's memory."""
    ask = f"import torch; print(torch.cuda.get_device_name({device!r}))"
    try:
        return processes.run([sys.executable, "-c", ask]).stdout.strip()
    except processes.Failure as failure:
        advice = "--device cpu runs without one"
        raise SystemExit(f"error: PyTorch finds no GPU for {device}; {advice}\n{failure}") from None


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def markdown(lines: list[list[str]]) -> str:
    """A table, whose first line is its header."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * (width - 1) + ":" for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in lines)
