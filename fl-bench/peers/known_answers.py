"""Runs a case of fl-cli/tests/cases, and compares it with what PyTorch gave in float64.

It does what fl-cli/tests/cli/cases.rs does, where there is no Rust, and on any device.
"""

import json
import math
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import processes
from runs import Setup

CASES = Path(__file__).resolve().parents[2] / "fl-cli" / "tests" / "cases"
TOLERANCE = 5e-5

Numbers = Sequence[float]


def cases() -> list[Path]:
    return sorted(config.parent for config in CASES.glob("*/case.toml"))


def tensors(path: Path) -> dict[tuple[str, tuple[int, ...]], Numbers]:
    """The float32 values of a safetensors file, by name and shape."""
    raw = path.read_bytes()
    body = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:body])
    header.pop("__metadata__", None)
    return {
        (name, tuple(it["shape"])): struct.unpack_from(
            f"<{math.prod(it['shape'])}f", raw, body + it["data_offsets"][0]
        )
        for name, it in header.items()
    }


def pairs(case: Path, run: Path) -> Iterator[tuple[str, Numbers, Numbers]]:
    """Each tensor and figure: its name, what was found, and what is expected."""
    found, expected = tensors(run / "model.safetensors"), tensors(case / "expected.safetensors")
    if found.keys() != expected.keys():
        raise processes.Failure(f"the tensors differ: {sorted(found.keys() ^ expected.keys())}")
    for key, values in expected.items():
        yield key[0], found[key], values
    for figure, value in json.loads((case / "expected.json").read_text()).items():
        # A list has a number for each client.
        if isinstance(value, list):
            lines = (run / "clients.jsonl").read_text().splitlines()
        else:
            lines, value = (run / "rounds.jsonl").read_text().splitlines()[-1:], [value]
        logged = [json.loads(line).get(figure) for line in lines]
        yield figure, [math.nan if it is None else it for it in logged], value


def check(setup: Setup, case: Path) -> float:
    """The largest difference, or a `Failure` if any is beyond the tolerance."""
    largest = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        # TF32 keeps 10 bits of a product's factors, which is far outside the tolerance.
        variables = {**setup.variables, "NVIDIA_TF32_OVERRIDE": "0"}
        command = setup.fl_run(case / "case.toml", run)
        processes.run(command, variables=variables, deadline=setup.deadline)
        for name, found, expected in pairs(case, run):
            if len(found) != len(expected):
                raise processes.Failure(f"{name} has {len(found)} values, not {len(expected)}")
            for a, b in zip(found, expected, strict=True):
                # Written so that NaN fails.
                if not abs(a - b) <= TOLERANCE:
                    raise processes.Failure(f"{name} has {a:.7g}, not {b:.7g}")
                largest = max(largest, abs(a - b))
    return largest
