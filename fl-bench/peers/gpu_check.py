"""Checks fl on a GPU: the known answers with TF32 off, then its speed beside PyTorch's.

The data is made up on the spot. The exit status is 1 if an answer is wrong or a run fails.
"""

import argparse
import json
import os
import sys
import tempfile
import textwrap
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import known_answers
import processes
from runs import COPIES, Run, Setup, all_cores, device, gpu_name, markdown, run_fl, run_peer

# What is changed in each workload of configs/peers. A GPU needs a whole cohort to be kept busy.
ON_GPU = {
    "pfl-cnn": ["rounds=30", "eval.every=30"],
    "resnet18": ["rounds=10", "eval.every=10", "selection.per_round=10"],
}
ON_CPU = {
    "pfl-cnn": ["rounds=3", "selection.per_round=5"],
    "resnet18": ["rounds=2", "local.steps=1"],
}
# On a GPU, whatever is still running after this many seconds is ended, and has failed.
SECONDS = 460
# Starting CUDA is most of a case's time, and each process holds some of the GPU's memory.
CASES_AT_ONCE = 4
SERIES = ["2.9", "2.10", "2.11"]


def wheel_variables(fl: str, version: str, package: Path) -> dict[str, str]:
    """What makes `fl`, which was built elsewhere, load this Python's libtorch."""
    if ".".join(version.split(".")[:2]) not in SERIES:
        raise SystemExit(f"error: this needs PyTorch {SERIES[0]} to {SERIES[-1]}, not {version}")
    if not (package / "lib" / "libtorch_cuda.so").exists():
        raise SystemExit(f"error: {package} is not PyTorch's CUDA wheel: it has no libtorch_cuda")
    folders = [str(package / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    variables = {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    try:
        processes.run([fl, "--version"], variables=variables)
    except (processes.Failure, OSError) as failure:
        raise SystemExit(f"error: fl does not start on PyTorch {version}: {failure}") from None
    return variables


def check_answers(setup: Setup) -> list[str]:
    """Prints how the cases went, and gives the failures."""

    def attempt(case: Path) -> float | str:
        try:
            return known_answers.check(setup, case)
        except processes.Failure as failure:
            return f"{case.name}: {failure}"

    cases = known_answers.cases()
    if not cases:
        return [f"there is no case in {known_answers.CASES}"]
    with ThreadPoolExecutor(min(CASES_AT_ONCE, setup.cores)) as pool:
        outcomes = list(pool.map(attempt, cases))
    right = [it for it in outcomes if isinstance(it, float)]
    largest = f", within {max(right):.1e}" if right else ""
    print(f"Known answers: {len(right)} of {len(cases)} are right{largest}.\n", flush=True)
    return [it for it in outcomes if isinstance(it, str)]


def check_speed(setup: Setup, workload: str, changes: list[str], peers: list[str]) -> list[str]:
    """Prints the workload's table, and gives the failures."""
    runs: dict[str, Run] = {}
    failures = []
    for tool in ["fl", *peers]:
        try:
            if tool == "fl":
                run = run_fl(setup, workload, changes)
            else:
                run = run_peer(tool, setup, workload, changes)
                run.check_parameters(runs["fl"].parameters if "fl" in runs else None)
            runs[tool] = run
        except processes.Failure as failure:
            failures.append(f"{workload} by {tool}: {failure}")
    fl = runs.get("fl")
    lines = [[workload, "rounds", "round, ms", "ratio", "process, s", "accuracy, %"]]
    for tool, run in runs.items():
        seconds = median(run.seconds)
        ratio = f"{seconds / median(fl.seconds):.2f}" if fl else ""
        line = [tool, str(len(run.seconds) + 1), f"{seconds * 1e3:.1f}", ratio]
        lines.append([*line, f"{run.process.seconds:.1f}", f"{run.accuracy * 100:.1f}"])
    print(markdown(lines) + "\n", flush=True)
    if fl and fl.copies:
        counts = [f"{name} {json.dumps(fl.copies[name])}" for name in COPIES if name in fl.copies]
        print(f"fl's whole run: {', '.join(counts)}.\n", flush=True)
    return failures


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    add = parser.add_argument
    add("--device", type=device, default="cuda", help="cuda or cuda:N; or cpu, for a short run")
    add("--fl", required=True, help=argparse.SUPPRESS)
    add("--on-wheel", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch = find_spec("torch")
    if torch is None or torch.origin is None:
        raise SystemExit(f"error: {sys.executable} has no PyTorch; set PYTHON to one that has")
    version, package = metadata.version("torch"), Path(torch.origin).parent
    variables = wheel_variables(args.fl, version, package) if args.on_wheel else {}
    on_gpu = args.device != "cpu"
    name = gpu_name(args.device) if on_gpu else "The CPU in place of a GPU"
    peers = ["loop", "pfl"] if find_spec("pfl") else ["loop"]
    pfl = f"pfl {metadata.version('pfl')}" if "pfl" in peers else "pfl is not installed"
    print(f"{name}; {all_cores()} cores; torch {version}; {pfl}\n", flush=True)

    with tempfile.TemporaryDirectory() as data:
        flags, deadline = ([], start + SECONDS) if on_gpu else (["--kernels", "libtorch"], None)
        setup = Setup(args.fl, Path(data), args.device, all_cores(), flags, variables, deadline)
        failures = check_answers(setup)
        # Imported late, since it imports PyTorch, which misses NumPy though nothing here needs it.
        warnings.filterwarnings("ignore", "Failed to initialize NumPy")
        import stand_in

        stand_in.write(setup.data / "cifar10")
        for workload, changes in (ON_GPU if on_gpu else ON_CPU).items():
            failures += check_speed(setup, workload, changes, peers)
    for failure in failures:
        # An error of libtorch's goes on with its whole stack.
        print(f"FAILED {textwrap.shorten(failure, 400)}")
    print(f"{'Failed' if failures else 'Passed'} in {time.monotonic() - start:.0f} s.")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
