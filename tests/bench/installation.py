"""A broker and a controller on loopback."""

import re
from pathlib import Path

from harness import Bench, Process, Word, run

UNITS = Path(__file__).parents[2] / "systemd"


class Installation:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.directory = bench.scratch / "slipway"
        self.cli: tuple[Word, ...] = (bench.programs / "slipway", "--dir", self.directory)
        run(*self.cli, "init")
        self.broker = self.start_broker()
        self.controller = self.start_controller()

    def _start(self, name: str, ready: str, *words: str) -> Process:
        """With the environment that its unit gives it."""
        settings = re.findall(r"^Environment=(.*)", (UNITS / f"slipway-{name}.service").read_text(), re.MULTILINE)
        environment = " ".join(settings).split()
        program: tuple[Word, ...] = ("env", *environment, self.bench.programs / "slipway-controller")
        process = self.bench.start(name, *program, "--dir", self.directory, *words)
        process.await_output(ready)
        return process

    def start_broker(self) -> Process:
        return self._start("broker", "Server is ready", "broker")

    def start_controller(self) -> Process:
        return self._start("controller", "is ready, with")

    def token(self, uses: int) -> str:
        return run(*self.cli, "token", "create", "--quiet", "--uses", uses)
