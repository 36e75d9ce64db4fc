"""Plays a long served run over bad links, while its processes are killed at random. Linux only.

    python3 fl-core/net/benches/soak.py [--fl target/release/fl] [--rounds 300] [--seed 0]

Ten nodes, five of them behind an edge, each dial through a relay of their own, as does the edge.
It fails if a process ends by itself, if the model is not that of `fl run`, or if the coordinator's
memory grows. The coordinator is spared in the second half of the run, so that a leak can show.
"""

import argparse
import math
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from transports import ROOT, wait_until

NODES = 10
TIMEOUT_S = 4
# With error feedback, so that a client's state shows in every later round.
CONFIG = f"""
partition = {{ name = "dirichlet", clients = {NODES} }}
model = {{ name = "mlp", hidden = [4000] }}
local = {{ steps = 2 }}
compression = {{ name = "top-k", fraction = 0.1 }}
groups = {{ count = 2, rounds = 2 }}
eval = {{ every = 50 }}
network = {{ quorum = 1, heartbeat_s = 0.2, timeout_s = {TIMEOUT_S} }}
"""
MODEL_MB = 1.2
# The growth that counts as a leak, in models.
LEAK = 10


class Lane:
    """One direction of a connection."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self.source, self.sink = source, sink
        self.stalled_until = self.slow_until = 0.0
        self.rate = math.inf

    def pump(self) -> None:
        with suppress(OSError):
            while data := self.source.recv(1 << 14 if self.is_slow() else 1 << 18):
                while time.monotonic() < self.stalled_until:
                    time.sleep(0.02)
                self.sink.sendall(data)
                if self.is_slow():
                    time.sleep(len(data) / self.rate)
        while time.monotonic() < self.stalled_until:
            time.sleep(0.02)
        self.cut()

    def is_slow(self) -> bool:
        return time.monotonic() < self.slow_until

    def cut(self) -> None:
        with suppress(OSError):
            self.sink.shutdown(socket.SHUT_RDWR)


class Relay:
    """Passes connections on to a port. Faults strike the latest of them."""

    def __init__(self, port: int) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.lanes: list[Lane] = []
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port: int) -> None:
        while True:
            caller = self.listener.accept()[0]
            threading.Thread(target=self.serve, args=[caller, port], daemon=True).start()

    def serve(self, caller: socket.socket, port: int) -> None:
        with suppress(OSError), caller, socket.create_connection(("127.0.0.1", port)) as server:
            for end in caller, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            up, down = self.lanes = [Lane(caller, server), Lane(server, caller)]
            other = threading.Thread(target=up.pump, daemon=True)
            other.start()
            down.pump()
            other.join()

    def strike(self, fault: str, rng: random.Random) -> None:
        """Applies a fault to one direction, or to both."""
        until = time.monotonic() + rng.uniform(0.1, 2 * TIMEOUT_S)
        for lane in rng.choice([self.lanes[:1], self.lanes[1:], self.lanes]):
            if fault == "throttle":
                lane.rate, lane.slow_until = rng.uniform(20e3, 1e6), until
            elif fault == "stall":
                lane.stalled_until = until
            else:
                lane.cut()


class Process:
    """An `fl` command that can be killed and started again."""

    def __init__(self, fl: Path, folder: Path, name: str, arguments: str) -> None:
        self.fl, self.log, self.arguments = fl, folder / f"{name}.log", arguments
        self.start()

    def start(self) -> None:
        command = [str(self.fl), *self.arguments.split(), "--workers", "1"]
        with self.log.open("a") as log:
            self.child = subprocess.Popen(command, cwd=self.log.parent, stdout=log, stderr=log)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def check(self) -> None:
        if self.child.poll() not in (None, 0):
            raise RuntimeError(f"{self.log.stem} has failed:\n{self.log.read_text()[-2000:]}")

    def port(self) -> int:
        wait_until(self.log.stem, lambda: "\n" in self.log.read_text())
        self.check()
        return int(self.log.read_text().splitlines()[0].rsplit(":", 1)[1])

    def resident_mb(self) -> float:
        pages = int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE") / 1e6


def soak(fl: Path, folder: Path, rounds: int, rng: random.Random, stack: ExitStack) -> bool:
    processes: list[Process] = []

    def start(name: str, arguments: str) -> Process:
        processes.append(Process(fl, folder, name, arguments))
        stack.callback(processes[-1].kill)
        return processes[-1]

    def rounds_done() -> int:
        log = folder / "served/rounds.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    (folder / "soak.toml").write_text(f"rounds = {rounds}{CONFIG}")
    coordinator = start("coordinator", "serve soak.toml --out served --listen 127.0.0.1:0")
    coordinator.arguments = "resume served"
    relays = [Relay(coordinator.port())]
    behind_edge = f"edge {relays[0].address} --clients 0-{NODES // 2 - 1} --listen 127.0.0.1:"
    edge = start("edge", f"{behind_edge}0")
    edge.arguments = f"{behind_edge}{edge.port()}"
    nodes = []
    for client in range(NODES):
        relays.append(Relay((edge if client < NODES // 2 else coordinator).port()))
        nodes.append(start(f"node-{client}", f"join {relays[-1].address} --clients {client}"))

    faults: Counter[str] = Counter()
    memory: dict[int, float] = {}

    def await_round(number: int) -> None:
        def is_reached() -> bool:
            for process in processes:
                process.check()
            done = rounds_done()
            if rounds // 2 < done < rounds - 1:
                memory[done] = max(memory.get(done, 0.0), coordinator.resident_mb())
            return done >= number

        wait_until(f"round {number}", is_reached)

    # Faults follow the rounds rather than the clock, so that the run ends on any machine.
    await_round(1)
    while (done := rounds_done()) < rounds - 5:
        victims = {"node": rng.choice(nodes), "edge": edge, "coordinator": coordinator}
        weights = {"throttle": 4, "stall": 3, "cut": 4, "node": 3, "edge": 1}
        weights["coordinator"] = 2 if done < rounds // 2 - 5 else 0
        for fault in rng.choices(list(weights), list(weights.values()), k=rng.randint(1, 3)):
            time.sleep(rng.uniform(0, 0.2))
            faults[f"{fault} killed" if fault in victims else fault] += 1
            if fault in victims:
                victims[fault].check()
                victims[fault].kill()
                victims[fault].start()
            else:
                rng.choice(relays).strike(fault, rng)
        await_round(done + rng.randint(1, 4))
    await_round(rounds)
    coordinator.child.wait()
    coordinator.check()

    simulation = [str(fl), "run", "soak.toml", "--out", "simulated"]
    subprocess.run(simulation, cwd=folder, check=True, capture_output=True)
    models = {(folder / run / "model.safetensors").read_bytes() for run in ["served", "simulated"]}
    numbers, fifth = sorted(memory), max(len(memory) // 5, 1)
    first, last = numbers[:fifth], numbers[-fifth:]
    before, after = (statistics.median(memory[it] for it in part) for part in [first, last])
    replayed = coordinator.log.read_text().count("will be played again")
    print(f"{rounds} rounds, with {replayed} attempts played again")
    print("faults:", ", ".join(f"{name} {count}" for name, count in sorted(faults.items())))
    print(
        f"the coordinator's resident MB, as a median: {before:.0f} in rounds {first[0]} to "
        f"{first[-1]}, and {after:.0f} in rounds {last[0]} to {last[-1]}; "
        f"at most {max(memory.values()):.0f}"
    )
    print("the model", "is" if len(models) == 1 else "IS NOT", "bitwise that of fl run")
    return len(models) == 1 and after - before < LEAK * MODEL_MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fl", type=Path, default=ROOT / "target/release/fl")
    parser.add_argument("--rounds", type=int, default=300, help="at least 20")
    parser.add_argument("--seed", type=int, default=0, help="of the faults")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the logs")
    arguments = parser.parse_args()
    if arguments.rounds < 20:
        parser.error("--rounds must be at least 20")
    with ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=not arguments.keep)
        rng = random.Random(arguments.seed)
        passed = soak(arguments.fl.resolve(), folder, arguments.rounds, rng, stack)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
