"""One cluster of 5,000 simulated agents, beside one of 500."""

import json
import random
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fleet import Figures, afresh
from harness import RUNS, Bench, Row, cpu_seconds, median_seconds, megabytes, run, seconds, until
from installation import Installation

LARGE, SMALL = 5000, 500
# The number of the other cluster's one node.
OTHER = 9000
# The agents and the API server have machines of their own in a real fleet, so here they yield to the controller.
ELSEWHERE = ("nice", "-n", 19)


class Cluster:
    """A control plane with the number `first`, and workers with the numbers that follow."""

    def __init__(self, bench: Bench, site: Installation, name: str, first: int, count: int, kilobytes: int) -> None:
        self.bench, self.site, self.name, self.first, self.count = bench, site, name, first, count
        self.manifest = bench.scratch / f"{name}.yaml"
        self.files = [
            {"path": f"/etc/bench/{number}", "content": random.Random(number).randbytes(5000).hex()}
            for number in range(kilobytes // 10)
        ]
        self.root = self.enrol("control-plane", first, 1)
        if count > 1:
            self.enrol("worker", first + 1, count - 1)

    def enrol(self, role: str, first: int, count: int) -> Path:
        root = Path(self.bench.stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        token = run(*self.site.cli, "token", "create", "--quiet", "--uses", count, "--label", f"{self.name}={role}")
        program = (*ELSEWHERE, self.bench.programs / "examples/fleet", root, count, first)
        self.bench.start(f"{self.name}-{role}", *program, given=token).await_output("enrolled")
        return root

    def apply(self, members: int) -> None:
        """Until it is Ready."""
        workers = {"name": "workers", "replicas": members - 1, "selector": {self.name: "worker"}, "files": self.files}
        spec = {
            "kubernetesVersion": "v1.34.3",
            "network": {"podCIDR": "100.64.0.0/10", "policy": False},
            "controlPlane": {"replicas": 1, "selector": {self.name: "control-plane"}},
            "pools": [workers],
        }
        cluster = {"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": self.name}, "spec": spec}
        self.manifest.write_text(json.dumps(cluster))
        run(*self.site.cli, "apply", "--file", self.manifest, "--yes")

    def start_api_server(self, applying: Future[None]) -> None:
        pki = self.root / "etc/kubernetes/pki"
        until("the control plane has its CA", lambda: applying.done() or len(list(pki.glob("ca.*"))) == 2)
        if applying.done():
            applying.result()
        address, certificate, key = f"10.10.{self.first // 256 + 1}.{self.first % 256}", pki / "api.crt", pki / "api.key"
        run("ip", "address", "replace", address, "dev", "lo")
        run(
            *("openssl", "req", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-subj", "/CN=api"),
            *("-addext", f"subjectAltName=IP:{address}", "-addext", "basicConstraints=CA:FALSE"),
            *("-CA", pki / "ca.crt", "-CAkey", pki / "ca.key", "-out", certificate, "-keyout", key),
        )
        program = (*ELSEWHERE, sys.executable, Path(__file__).with_name("api_server.py"))
        server = self.bench.start(f"{self.name}-api", *program, address, certificate, key, self.first, self.count)
        server.await_output("listening")


def bytes_sent(pid: int) -> int:
    """To the broker."""
    sockets = run("ss", "--tcp", "--info", "--processes", "--oneline", "dport", "=", ":4222").splitlines()
    return sum(int(count) for line in sockets if f"pid={pid}," in line for count in re.findall(r"bytes_sent:(\d+)", line))


def slipway(bench: Bench, count: int, kilobytes: int = 0) -> Figures:
    site = Installation(bench)
    controller, pool = site.controller.child.pid, bench.stack.enter_context(ThreadPoolExecutor())
    other = Cluster(bench, site, "other", OTHER, 1, 0)
    cluster = Cluster(bench, site, "large", 0, count, kilobytes)
    until("all have reported", lambda: f"{count + 1} of {count + 1}" in run(*site.cli, "broker", "list"))
    applying = pool.submit(other.apply, 1)
    other.start_api_server(applying)
    applying.result()

    def ask_of_other() -> float:
        time.sleep(0.1)
        return seconds(lambda: run(*site.cli, "status", "other"))

    def slowest_percent(times: list[float]) -> float:
        return statistics.quantiles(times, n=100, method="inclusive")[-1]

    figures = {"idle": slowest_percent([ask_of_other() for _ in range(100)])}
    began, spent, meanwhile = time.monotonic(), cpu_seconds(controller), []
    applying = pool.submit(cluster.apply, count - 1)
    serving = pool.submit(cluster.start_api_server, applying)
    while not applying.done():
        meanwhile.append(ask_of_other())
    applying.result()
    serving.result()
    figures |= {"apply": time.monotonic() - began, "time": cpu_seconds(controller) - spent}
    figures["meanwhile"] = slowest_percent(meanwhile)

    before = bytes_sent(controller)
    figures["add"] = seconds(lambda: cluster.apply(count))
    figures["sent"] = (bytes_sent(controller) - before) / 1e6

    time.sleep(5)
    figures["ping"] = median_seconds(*site.cli, "ping", says=f"{count + 1} of {count + 1}")
    figures["plan"] = median_seconds(*site.cli, "plan", "--file", cluster.manifest, says="nothing to change")
    figures["status"] = median_seconds(*site.cli, "status", "large", says=f"node-{count - 1} ")
    return figures | {"memory": megabytes(controller, "VmHWM")}


def measure(bench: Bench) -> list[Row]:
    runs = [[afresh(bench, slipway, count) for count in (LARGE, SMALL)] for _ in range(RUNS)]
    large, small = (
        {name: statistics.median(figures[name] for figures in side) for name in side[0]}
        for side in zip(*runs, strict=True)
    )
    heavy = afresh(bench, partial(slipway, kilobytes=300), LARGE)

    def within(title: str, name: str, baseline: float, unit: str, times: int) -> Row:
        return Row(title, large[name], baseline, unit, f"within {times} times", large[name] <= baseline * times)

    def memory(title: str, figures: Figures) -> Row:
        return Row(title, figures["memory"], None, "MB", "under 400", figures["memory"] < 400)

    return [
        within("Plan for 5,000, against a ping", "plan", large["ping"], "s", 3),
        within("Plan for 5,000, against 500", "plan", small["plan"], "s", 12),
        within("Status of 5,000, against a ping", "status", large["ping"], "s", 3),
        within("Status of 5,000, against 500", "status", small["status"], "s", 12),
        within("Controller's CPU to apply 5,000, against 500", "time", small["time"], "s", 12),
        within("Another cluster's status meanwhile, against idle", "meanwhile", large["idle"], "s", 10),
        within("Sent to add a node to 5,000, against 500", "sent", small["sent"], "MB", 12),
        memory("Controller's memory with 5,000 members", large),
        memory("The same, with a manifest of 300 KB", heavy),
    ]
