"""Measures what gRPC and MPI cost, with real processes on this machine. Linux only.

    python3 fl-core/net/benches/transports.py {speed,nodes,large} [--fl target/release/fl]

`speed` needs MNIST, and for its MPI row a build with `--mpi`.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
LONGEST_S = 900
# One machine, over shared memory, as MPICH and Open MPI each spell it.
LOCAL_MPI = {
    "HYDRA_LAUNCHER": "fork",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def wait_until(what: str, ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + LONGEST_S
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.02)


class Trial:
    """The processes and the folder of one run."""

    def __init__(self, fl: Path, folder: Path, stack: ExitStack) -> None:
        self.fl, self.folder, self.stack = str(fl), folder, stack
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, *command: str) -> None:
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, env=os.environ | LOCAL_MPI
            )
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        self.processes.append(process)

    def log(self, index: int) -> str:
        return (self.folder / f"{index}.log").read_text()

    def serve(self, experiment: list[str], clients: int, nodes: int, workers: int) -> None:
        """Starts a coordinator, and nodes that share the clients evenly."""
        patient = ["--set", "network.quorum=1"]
        self.start(self.fl, "serve", *experiment, *patient, "--listen", "127.0.0.1:0")
        wait_until("the coordinator", lambda: "\n" in self.log(0))
        first_line = self.log(0).splitlines()[0]
        if not first_line.startswith("listening on "):
            raise RuntimeError(first_line)
        url = first_line.split()[-1]
        for node in range(nodes):
            own = f"{node * clients // nodes}-{(node + 1) * clients // nodes - 1}"
            self.start(self.fl, "join", url, "--clients", own, "--workers", str(workers))

    def rounds(self) -> list[dict[str, Any]]:
        path = self.folder / "run/rounds.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def finish(self) -> list[dict[str, Any]]:
        for index, process in enumerate(self.processes):
            if process.wait(LONGEST_S) != 0:
                raise RuntimeError(self.log(index))
        return self.rounds()

    def peak_mb(self) -> float:
        summary = json.loads((self.folder / "run/summary.json").read_text())
        return float(summary["peak_memory_bytes"]) / 1e6


@contextmanager
def trial(fl: Path) -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield Trial(fl, Path(folder), stack)


def speed(fl: Path, repeats: int, with_mpi: bool) -> None:
    """The mlp workload by each transport in turn, on the same cores."""
    cores = len(os.sched_getaffinity(0))
    mlp = [str(ROOT / "configs/peers/mlp.toml"), "--out", "run"]
    ways: dict[str, Callable[[Trial], None]] = {
        f"{cores} threads": lambda run: run.start(run.fl, "run", *mlp),
        f"gRPC, 1 node of {cores} workers": lambda run: run.serve(mlp, 100, 1, cores),
        f"gRPC, {cores} nodes of 1 worker": lambda run: run.serve(mlp, 100, cores, 1),
    }
    if with_mpi:
        ways[f"MPI, {cores} ranks of 1 worker"] = lambda run: run.start(
            "mpirun", "-n", str(cores), run.fl, "run", *mlp, "--workers", "1"
        )
    times: dict[str, list[float]] = {name: [] for name in ways}
    models = set()
    for _ in range(repeats):
        for name, start in ways.items():
            with trial(fl) as run:
                start(run)
                # The first round waits for the nodes, and the last is evaluated.
                times[name].append(statistics.mean(it["seconds"] for it in run.finish()[1:-1]))
                models.add((run.folder / "run/model.safetensors").read_bytes())
    if len(models) != 1:
        raise RuntimeError("the transports gave different models")
    base = statistics.median(times[f"{cores} threads"])
    print(f"| Transport | ms a round (median of {repeats}) | Range | Against threads |")
    print("|---|---|---|---|")
    for name, seconds in times.items():
        middle, spread = statistics.median(seconds), f"{1e3 * min(seconds):.0f} to "
        spread += f"{1e3 * max(seconds):.0f}"
        print(f"| {name} | {1e3 * middle:.0f} | {spread} | {middle / base:.2f} |")


def many_nodes(fl: Path, nodes: int) -> None:
    """The coordinator's memory while each of many nodes sends a 1.2 MB update for 20 rounds."""
    keys = [f"partition.clients={nodes}", "model.hidden=[512,512]", "local.steps=1", "rounds=20"]
    most: dict[int, float] = {}
    with trial(fl) as run:
        run.serve(["--out", "run", *(f"--set={key}" for key in keys)], nodes, nodes, 1)
        coordinator = run.processes[0]

        def sample() -> bool:
            fields = Path(f"/proc/{coordinator.pid}/statm").read_text().split()
            resident, now = int(fields[1]) * os.sysconf("SC_PAGESIZE") / 1e6, len(run.rounds()) + 1
            most[now] = max(most.get(now, 0.0), resident)
            return coordinator.poll() is not None

        wait_until("the last round", sample)
        rounds = run.finish()
        print(f"{nodes} nodes, {len(rounds)} rounds, {sum(it['clients'] for it in rounds)} replies")
        print(f"median round: {statistics.median(it['seconds'] for it in rounds):.2f} s")
        print(f"replies in a round: {rounds[-1]['bytes_up'] / 1e6:.0f} MB")
        shown = ", ".join(f"{now}: {mb:.0f}" for now, mb in most.items() if now <= len(rounds))
        print(f"the coordinator's most resident MB, by round: {shown}")
        print(f"its peak: {run.peak_mb():.0f} MB")


def large_model(fl: Path) -> None:
    """Two rounds of a 200 MB model between two nodes, with no limit raised."""
    keys = ["partition.clients=2", "model.hidden=[7040,7040]", "local.steps=1", "data.test=0.01"]
    with trial(fl) as run:
        run.serve(["--out", "run", "--rounds=2", *(f"--set={key}" for key in keys)], 2, 2, 1)
        last = run.finish()[-1]
        print(f"{last['clients']} replies in {last['seconds']:.1f} s")
        print(f"up: {last['bytes_up']} bytes of payload, {last['wire_bytes_up']} on the wire")
        print(f"the coordinator's peak: {run.peak_mb():.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["speed", "nodes", "large"])
    parser.add_argument("--fl", type=Path, default=ROOT / "target/release/fl")
    parser.add_argument("--repeats", type=int, default=3, help="for speed")
    parser.add_argument("--mpi", action="store_true", help="for speed: measure MPI too")
    parser.add_argument("--nodes", type=int, default=100, help="for nodes")
    arguments = parser.parse_args()
    fl = arguments.fl.resolve()
    if arguments.benchmark == "speed":
        speed(fl, arguments.repeats, arguments.mpi)
    elif arguments.benchmark == "nodes":
        many_nodes(fl, arguments.nodes)
    else:
        large_model(fl)


if __name__ == "__main__":
    main()
