"""Measures the CPU time and peak memory of loading a large table, as CSV and as Parquet.

Usage: python3 fl-data/benches/load_csv.py target/release/fl

Each run trains for one step, so the smallest table shows what is not loading. The Parquet files
are written by pyarrow, with its defaults, and are left out where that is not installed.
"""

import importlib.util
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = 50
REPEATS = 3
CONFIG = """
rounds = 1
data = { name = "csv", test = 0.001 }
model = { name = "linear" }
local = { steps = 1 }
"""
CONVERT = """
import sys, pyarrow.csv, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.csv.read_csv(sys.argv[1]), sys.argv[2])
"""


def write_table(path: Path, rows: int) -> None:
    """Writes a label and numbers of six decimals."""
    draw = random.Random(0)
    numbers = [f"{draw.gauss(0, 1):.6f}" for _ in range(1_000_000)]
    with path.open("w") as file:
        file.write("".join(f"x{column}," for column in range(COLUMNS)) + "label\n")
        for row in range(rows):
            file.write(",".join(draw.choices(numbers, k=COLUMNS)) + f",{row % 10}\n")


def write_parquet(table: Path) -> list[Path]:
    """Saves the table again as Parquet, in a process whose memory no run then inherits."""
    if importlib.util.find_spec("pyarrow") is None:
        return []
    copy = table.with_suffix(".parquet")
    subprocess.run([sys.executable, "-c", CONVERT, table, copy], check=True)
    return [copy]


def measure(binary: str, config: Path, table: Path) -> tuple[float, float]:
    """One run's CPU seconds and peak resident megabytes."""
    with tempfile.TemporaryDirectory() as out:
        command = [binary, "run", str(config), "--workers", "1", "--out", f"{out}/run"]
        command += ["--set", f"data.path={table}"]
        run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(run.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def main() -> None:
    print("| Rows | Format | File, MB | Tensor, MB | CPU seconds | Peak memory, MB |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        config, table = Path(folder, "load.toml"), Path(folder, "table.csv")
        config.write_text(CONFIG)
        for rows in (1000, 100_000, 1_000_000):
            write_table(table, rows)
            files = [table, *write_parquet(table)]
            runs = [[measure(sys.argv[1], config, it) for it in files] for _ in range(REPEATS)]
            for file, own in zip(files, zip(*runs, strict=True), strict=True):
                seconds, peak = min(own)
                size, tensor = file.stat().st_size / 1e6, rows * COLUMNS * 4 / 1e6
                figures = f"{size:.1f} | {tensor:.1f} | {seconds:.2f} | {peak:.0f}"
                print(f"| {rows:,} | {file.suffix[1:]} | {figures} |")


if __name__ == "__main__":
    main()
