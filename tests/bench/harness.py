"""Processes, timing, and the rows of the table."""

import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

RUNS = 3
Word = str | Path | int


@dataclass
class Row:
    name: str
    slipway: float
    baseline: float | None
    unit: str
    target: str
    met: bool


@dataclass
class Bench:
    """What one group of rows works with. Whatever it starts ends with it."""

    programs: Path
    tools: Path
    scratch: Path
    stack: ExitStack

    def start(self, name: str, *words: Word, given: str = "") -> "Process":
        return self.stack.enter_context(_background(self.scratch / f"{name}.log", words, given))


@dataclass
class Process:
    child: subprocess.Popen[str]
    log: Path

    def await_output(self, text: str) -> None:
        def has_said() -> bool:
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.log.stem} has ended:\n{self.log.read_text()[-2000:]}")
            return text in self.log.read_text()

        until(f"{self.log.stem} says {text!r}", has_said)

    def kill(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        # Its own children may hold a port for a moment longer, and nats-server has a group of its own.
        until("its session has ended", lambda: not succeeds("pgrep", "--session", self.child.pid))


@contextmanager
def _background(log: Path, words: tuple[Word, ...], given: str) -> Iterator[Process]:
    with log.open("w") as file:
        child = subprocess.Popen(
            list(map(str, words)), stdin=subprocess.PIPE, stdout=file, stderr=file, text=True, start_new_session=True
        )
    process = Process(child, log)
    try:
        assert child.stdin
        with child.stdin:
            child.stdin.write(given)
        yield process
    finally:
        process.kill()


def run(*words: Word, given: str = "") -> str:
    done = subprocess.run(list(map(str, words)), input=given, capture_output=True, text=True, check=False, timeout=1800)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def succeeds(*words: Word) -> bool:
    return subprocess.run(list(map(str, words)), capture_output=True, check=False).returncode == 0


def until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"it never came true that {what}")
        time.sleep(0.05)


def seconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def median_seconds(*words: Word, says: str = "", times: int = 1) -> float:
    """Of a whole run of a program, which must print `says` so many times."""

    def once() -> None:
        output = run(*words)
        if says and output.count(says) != times:
            raise RuntimeError(f"{words} did not say {says!r} {times} times:\n{output[-2000:]}")

    return statistics.median(seconds(once) for _ in range(RUNS))


def megabytes(pid: int, field: str) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """By the process's own clock, which counts threads that have ended and is finer than /proc's ticks."""
    return time.clock_gettime((~pid << 3) | 2)
