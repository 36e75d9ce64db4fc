"""Running one command: its time, the memory of all its processes, and its isolation."""

import contextlib
import os
import subprocess
import tempfile
import time
from functools import cache
from typing import Any, NamedTuple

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


def family(pid: int) -> list[Any]:
    # Imported late, so that all but the watching of memory works without it.
    import psutil

    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ImportError):
        import psutil

        for member in family(child.pid):
            with contextlib.suppress(psutil.Error):
                member.kill()
    child.kill()
    child.wait()


def memory(pid: int) -> int:
    """Proportional set sizes, so that a page shared by several processes counts once."""
    import psutil

    total = 0
    for process in family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def cause(stderr: str) -> str:
    """The line that says what went wrong: fl's error, a panic's message, or else the last."""
    lines = stderr.strip().splitlines() or [""]
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("error: "):
            return line.removeprefix("error: ")
        if " panicked at " in line:
            return following
    return lines[-1]


def run(
    command: list[str],
    *,
    watch_memory: bool = False,
    variables: dict[str, str] | None = None,
    deadline: float | None = None,
) -> Finished:
    """Runs `command` to its end, or an unwatched one until `time.monotonic()` is `deadline`.

    Watching takes processor time, so a watched run is not timed.
    """
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, peak = time.perf_counter(), 0
        environment = {**os.environ, **(variables or {})}
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment
        )
        try:
            while watch_memory and child.poll() is None:
                peak = max(peak, memory(child.pid))
                time.sleep(SAMPLE_SECONDS)
            child.wait(None if deadline is None else deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            kill(child)
            raise Failure("no end in the time allowed") from None
        except BaseException:
            kill(child)
            raise
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode != 0:
            raise Failure(f"exit status {child.returncode}: {cause(stderr.read())}")
        return Finished(stdout.read(), seconds, peak)
