"""Measures the CPU time and peak memory of loading a large CSV.

Usage: python3 fl-data/benches/load_csv.py target/release/fl

Each run trains for one step, so the smallest table shows what is not loading.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = 50
BLOCK = 1000
REPEATS = 3
CONFIG = """
rounds = 1
data = { name = "csv", path = "table.csv", test = 0.001 }
model = { name = "linear" }
local = { steps = 1 }
"""


def write_table(path: Path, rows: int) -> None:
    """Writes a label and numbers of six decimals, repeating one block of rows."""
    draw = random.Random(0)
    block = "".join(
        "".join(f"{draw.gauss(0, 1):.6f}," for _ in range(COLUMNS)) + f"{row % 10}\n"
        for row in range(BLOCK)
    )
    with path.open("w") as file:
        file.write("".join(f"x{column}," for column in range(COLUMNS)) + "label\n")
        file.writelines(block for _ in range(rows // BLOCK))


def measure(binary: str, config: Path) -> tuple[float, float]:
    """One run's CPU seconds and peak resident megabytes."""
    with tempfile.TemporaryDirectory() as out:
        command = [binary, "run", str(config), "--workers", "1", "--out", f"{out}/run"]
        run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(run.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def main() -> None:
    print("| Rows | File, MB | Tensor, MB | CPU seconds | Peak memory, MB |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        config, table = Path(folder, "load.toml"), Path(folder, "table.csv")
        config.write_text(CONFIG)
        for rows in (1000, 100_000, 1_000_000):
            write_table(table, rows)
            seconds, peak = min(measure(sys.argv[1], config) for _ in range(REPEATS))
            size, tensor = table.stat().st_size / 1e6, rows * COLUMNS * 4 / 1e6
            print(f"| {rows:,} | {size:.1f} | {tensor:.1f} | {seconds:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
