"""Times fl and Python's simulators on the workloads of configs/peers, and prints a table.

Each tool first runs a workload once, untimed, while its memory is watched. Then the tools take
turns, each repeat starting with another, so that a drifting machine slows them alike.
"""

import argparse
import json
import os
import platform
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from statistics import median

import processes
from runs import NETWORKED, Setup, all_cores, device, gpu_name, markdown, run_fl, run_peer

USUAL = ["linear", "mlp", "lenet", "cnn"]
ONE_CLIENT = ["resnet18", "convnet", "transformer", "mlp-adam"]
WORKLOADS = [*USUAL, "pfl-cnn", *ONE_CLIENT, "evaluation", "tiny-mlp", "tiny-convnet"]
PEERS = ["loop", "pool", "pfl", "pfl-multi", "flower"]


@dataclass
class Result:
    """One tool on one workload, with an item in each list for each repeat."""

    round_seconds: list[float] = field(default_factory=list)
    process_seconds: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    skipped: str | None = None


def obstacle(args: argparse.Namespace, peer: str, workload: str) -> str | None:
    if workload == "evaluation" and peer != "loop":
        return "it evaluates as `loop` does"
    if peer.partition("-")[0] in args.not_installed:
        return "it could not be installed"
    if peer == "pfl-multi" and args.device != "cpu":
        return "it needs a GPU for each process"
    if peer in NETWORKED and not args.allow_network and processes.isolation() is None:
        return "`unshare --net` cannot keep it off the network here; see --allow-network"
    return None


def fl_flags(args: argparse.Namespace) -> list[str]:
    flags = ["--kernels", args.kernels] if args.kernels else []
    # For a GPU, fl chooses its workers itself.
    if args.device == "cpu" or args.has_cores:
        flags += ["--workers", str(args.cores)]
    return flags + args.flags


def measure(args: argparse.Namespace, workload: str) -> dict[str, Result]:
    every = 1 if workload == "evaluation" else args.rounds
    changes = [f"rounds={args.rounds}", f"eval.every={every}"] if args.rounds else []
    setup = Setup(args.fl, Path(args.data), args.device, args.cores, fl_flags(args))
    parameters = None
    # fl goes first, since it downloads the data.
    peers = {it: Result(skipped=obstacle(args, it, workload)) for it in args.only}
    results = {"fl": Result()} | peers
    tools = list(results)
    turns = [] if args.no_memory else [(tool, "memory") for tool in tools]
    for repeat in range(args.repeats):
        first = repeat % len(tools)
        turns += [(tool, f"repeat {repeat + 1}") for tool in tools[first:] + tools[:first]]
    for tool, purpose in turns:
        result, watch = results[tool], purpose == "memory"
        if result.skipped:
            continue
        print(f"{workload}: {tool}, {purpose}", file=sys.stderr, flush=True)
        try:
            if tool == "fl":
                run = run_fl(setup, workload, changes, watch)
                parameters = run.parameters
            else:
                run = run_peer(tool, setup, workload, changes, watch)
                run.check_parameters(parameters)
        except processes.Failure as failure:
            if tool == "fl":
                raise SystemExit(f"error: fl failed on {workload}: {failure}") from None
            result.skipped = f"it failed with {failure}"
            continue
        if watch:
            result.peak_bytes = run.process.peak_bytes
        else:
            result.round_seconds.append(median(run.seconds))
            result.process_seconds.append(run.process.seconds)
            result.accuracy.append(run.accuracy)
    return results


def table(workload: str, results: dict[str, Result]) -> str:
    """A Markdown table. Each ratio is the tool's figure over fl's."""
    fl = results["fl"]
    ran = {tool: result for tool, result in results.items() if not result.skipped}
    lines = [
        [workload, "round, ms", "range", "ratio", "process, s", "ratio"]
        + ["peak, MB", "ratio", "accuracy, %"]
    ]
    for tool, it in ran.items():
        rounds, whole = median(it.round_seconds), median(it.process_seconds)
        line = [tool, f"{rounds * 1e3:.1f}"]
        line += [f"{min(it.round_seconds) * 1e3:.1f} to {max(it.round_seconds) * 1e3:.1f}"]
        line += [f"{rounds / median(fl.round_seconds):.2f}"]
        line += [f"{whole:.1f}", f"{whole / median(fl.process_seconds):.2f}"]
        if it.peak_bytes and fl.peak_bytes:
            line += [f"{it.peak_bytes / 1e6:.0f}", f"{it.peak_bytes / fl.peak_bytes:.2f}"]
        else:
            line += ["", ""]
        lines.append([*line, f"{median(it.accuracy) * 100:.2f}"])
    text = [markdown(lines), ""]
    peers = {tool: median(it.round_seconds) for tool, it in ran.items() if tool != "fl"}
    if peers:
        fastest = min(peers, key=peers.__getitem__)
        ratio = peers[fastest] / median(fl.round_seconds)
        text.append(f"A round of the fastest peer, {fastest}, takes {ratio:.2f} times fl's.")
    text += [f"{tool} is skipped: {it.skipped}." for tool, it in results.items() if it.skipped]
    return "\n".join(text) + "\n"


def among(known: list[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return names


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return number


def arguments() -> argparse.Namespace:
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or usual)
    parser = argparse.ArgumentParser(prog="cargo xtask compare --peers", description=__doc__)
    add = parser.add_argument
    known = f"of {', '.join(WORKLOADS)} (default: {','.join(USUAL)})"
    add("--workloads", type=among(WORKLOADS), default=USUAL, help=known)
    add("--only", type=among(PEERS), default=PEERS, help=f"the peers: {','.join(PEERS)}")
    add("--repeats", type=at_least(1), default=3, help="timed runs of each tool (default: 3)")
    add("--rounds", type=at_least(2), help="in place of each workload's own number")
    add("--cores", type=at_least(1), help="default: all that this process may use")
    add("--device", type=device, default="cpu", help="cpu, cuda or cuda:N, for every tool")
    add("--kernels", choices=["fl", "libtorch"], help="whose arithmetic fl runs on the CPU")
    add("--flags", type=shlex.split, default=[], help="more for `fl run`, as --flags='--seed 1'")
    add("--no-memory", action="store_true", help="leave out the untimed run")
    add("--allow-network", action="store_true", help="run peers that cannot be isolated")
    add("--json", type=Path, help="also write every measurement to this file")
    add("--fl", required=True, help=argparse.SUPPRESS)
    add("--not-installed", action="append", default=[], help=argparse.SUPPRESS)
    parser.set_defaults(data=os.environ.get("FL_DATA_DIR") or cache / "fl" / "data")
    args = parser.parse_args()
    args.has_cores, args.cores = args.cores is not None, args.cores or all_cores()
    return args


def conditions(args: argparse.Namespace) -> str:
    processor = platform.machine()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
        processor = next(names, processor)
    installed = {it.name: it.version for it in metadata.distributions()}
    versions = [f"{it} {installed[it]}" for it in ["torch", "pfl", "flwr"] if it in installed]
    parts = [f"{args.cores} cores of {processor}", ", ".join(versions), f"repeats: {args.repeats}"]
    if args.device != "cpu":
        parts.insert(0, gpu_name(args.device))
    if args.kernels or args.flags:
        parts.append(f"fl with {shlex.join(fl_flags(args))}")
    return "; ".join(parts)


def main() -> None:
    args = arguments()
    workloads: dict[str, object] = {}
    report = {"conditions": conditions(args), "workloads": workloads}
    print(f"{report['conditions']}\n", flush=True)
    for workload in args.workloads:
        results = measure(args, workload)
        print(table(workload, results), flush=True)
        workloads[workload] = {tool: asdict(result) for tool, result in results.items()}
        if args.json:
            args.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
