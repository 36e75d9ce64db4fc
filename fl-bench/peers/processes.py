"""Running one command: its time, the memory of all its processes, and its isolation."""

import contextlib
import os
import subprocess
import tempfile
import time
from functools import cache
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.02


class Failure(Exception):
    """A command that did not end well, with the reason."""


class Finished(NamedTuple):
    stdout: str
    seconds: float
    peak_bytes: int


@cache
def isolation() -> list[str] | None:
    """What to put before a command so that it sees loopback alone, if this machine can."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = ["unshare", "--net", *user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    with contextlib.suppress(OSError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return None


def family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def memory(processes: list[psutil.Process]) -> int:
    """Proportional set sizes, so that a page shared by several processes counts once."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def run(command: list[str], *, watch_memory: bool) -> Finished:
    """Runs `command` to its end. Watching takes processor time, so a watched run is not timed."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        process = psutil.Process(child.pid)
        try:
            while watch_memory and child.poll() is None:
                peak = max(peak, memory(family(process)))
                time.sleep(SAMPLE_SECONDS)
            child.wait()
        except BaseException:
            for member in family(process):
                with contextlib.suppress(psutil.Error):
                    member.kill()
            raise
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode != 0:
            last = stderr.read().strip().rpartition("\n")[2]
            raise Failure(f"exit status {child.returncode}: {last}")
        return Finished(stdout.read(), seconds, peak)
