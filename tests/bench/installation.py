"""A broker and a controller on loopback."""

from harness import Bench, Process, Word, run


class Installation:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.directory = bench.scratch / "slipway"
        self.cli: tuple[Word, ...] = (bench.programs / "slipway", "--dir", self.directory)
        run(*self.cli, "init")
        self.broker = self.start_broker()
        self.controller = self.start_controller()

    def _start(self, name: str, ready: str, *words: str) -> Process:
        process = self.bench.start(name, self.bench.programs / "slipway-controller", "--dir", self.directory, *words)
        process.await_output(ready)
        return process

    def start_broker(self) -> Process:
        return self._start("broker", "Server is ready", "broker")

    def start_controller(self) -> Process:
        return self._start("controller", "is ready, with")

    def token(self, uses: int) -> str:
        return run(*self.cli, "token", "create", "--quiet", "--uses", uses)
