"""Ten thousand agents in one process, beside bare NATS."""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness import RUNS, Bench, Row, cpu_seconds, median_seconds, megabytes, run, seconds, succeeds, until
from installation import Installation

LARGE, SMALL = 10_000, 1_000
Figures = dict[str, float]


def slipway(bench: Bench, count: int) -> Figures:
    # In memory: in a real fleet each agent has a disk of its own, and here the broker has the only one.
    journals = bench.stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    site = Installation(bench)
    token, everyone = site.token(count), f"{count} of {count}"

    def await_all() -> None:
        until("all agents answer", lambda: succeeds(*site.cli, "ping", "--timeout", "2s"))

    def enrol() -> None:
        bench.start("fleet", bench.programs / "examples/fleet", journals, count, given=token).await_output("enrolled")
        until("all have reported", lambda: everyone in run(*site.cli, "broker", "list"))

    def command() -> None:
        if run(*site.cli, "run", "--all", "true").count(": ok") != count:
            raise RuntimeError("a result is missing")

    def restart() -> None:
        site.broker.kill()
        site.broker = site.start_broker()
        await_all()

    figures = {"enrol": seconds(enrol)}
    time.sleep(2)
    figures["ping"] = median_seconds(*site.cli, "ping", says=everyone)
    figures["command"] = seconds(command)
    figures["time"] = cpu_seconds(site.controller.child.pid)
    figures["restart"] = seconds(restart)
    time.sleep(2)
    figures["memory"] = megabytes(site.controller.child.pid, "VmHWM")

    # A new controller has only what the broker kept.
    site.controller.kill()
    site.controller = site.start_controller()
    [identifier] = re.findall(r"run-[0-9a-f]{16}", run(*site.cli, "audit"))
    if run(*site.cli, "run", "--show", identifier).count(": ok") != count:
        raise RuntimeError("the restart has lost a result")
    return figures


def bare(bench: Bench, count: int) -> Figures:
    directory = bench.scratch / "keys"
    run(bench.programs / "slipway", "--dir", directory, "init")
    certificate, config = directory / "broker/tls/server.pem", bench.scratch / "bare.conf"
    config.write_text(f"""
        listen: "127.0.0.1:4222"
        tls {{ cert_file: "{certificate}", key_file: "{certificate}", timeout: 15 }}
        jetstream {{ store_dir: "{bench.scratch}", sync_interval: always }}""")
    bench.start("broker", "nats-server", "--config", config).await_output("Server is ready")
    program, where = bench.programs / "examples/bare", ("tls://127.0.0.1:4222", directory / "ca.crt", count)
    figures = {"connect": seconds(lambda: bench.start("bare", program, "answer", *where).await_output("connected"))}
    time.sleep(2)
    figures["ping"] = median_seconds(program, "ask", *where)
    return figures | {"command": seconds(lambda: run(program, "write", *where))}


def afresh(bench: Bench, work: Callable[[Bench, int], Figures], count: int) -> Figures:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.scratch)))
        figures = work(replace(bench, scratch=scratch, stack=stack), count)
    print(count, {name: round(value, 3) for name, value in figures.items()}, file=sys.stderr)
    return figures


def measure(bench: Bench) -> list[Row]:
    sides = [(slipway, LARGE), (slipway, SMALL), (bare, LARGE)]
    runs = [[afresh(bench, work, count) for work, count in sides] for _ in range(RUNS)]
    large, small, base = (
        {name: statistics.median(figures[name] for figures in side) for name in side[0]}
        for side in zip(*runs, strict=True)
    )

    def within(title: str, name: str, other: Figures, unit: str, times: float) -> Row:
        return Row(title, large[name], other[name], unit, f"within {times} times", large[name] <= other[name] * times)

    def under(title: str, name: str, baseline: float | None, unit: str, limit: int) -> Row:
        return Row(title, large[name], baseline, unit, f"under {limit}", large[name] < limit)

    return [
        within("Ping 10,000, against bare NATS", "ping", base, "s", 1.5),
        within("A stored command to 10,000, against bare JetStream", "command", base, "s", 1.5),
        under("Enrol 10,000", "enrol", None, "s", 120),
        under("Broker restart, against 10,000 bare connects", "restart", base["connect"], "s", 60),
        under("Controller's memory with 10,000", "memory", None, "MB", 300),
        within("Controller's memory, against that with 1,000", "memory", small, "MB", 12),
        within("Controller's CPU time, against that with 1,000", "time", small, "s", 12),
    ]
