"""Three control planes and two workers in the lab, beside scripted kubeadm."""

import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import RUNS, Bench, Row, run, seconds, succeeds, until

HERE = Path(__file__).resolve().parent
LAB, DEPLOY = HERE.parent / "lab/lab", HERE.parent / "lab/deploy"
NODES = ["n1", "n2", "n3", "n4", "n5"]


def slipway(bench: Bench) -> float:
    run(DEPLOY, "controller", bench.programs)
    for index, node in enumerate(NODES):
        run(DEPLOY, "node", bench.programs, node, "role=control-plane" if index < 3 else "role=worker")
    run(LAB, "install", "ctl", HERE / "cluster.yaml", "/root")
    until("the agents answer", lambda: succeeds(LAB, "exec", "ctl", "slipway", "ping"))
    return seconds(lambda: run(LAB, "exec", "ctl", "slipway", "apply", "-f", "/root/cluster.yaml", "--timeout", "10m"))


def by_hand(_: Bench) -> float:
    return seconds(lambda: run(HERE / "by-hand"))


def afresh(bench: Bench, work: Callable[[Bench], float]) -> float:
    try:
        run(LAB, "up", "ctl", *NODES)
        figure = work(bench)
    finally:
        run(LAB, "down")
    print(work.__name__, round(figure, 1), file=sys.stderr)
    return figure


def measure(bench: Bench) -> list[Row]:
    os.environ["SLIPWAY_LAB"] = "bench"
    run(LAB, "down")
    runs = [(afresh(bench, slipway), afresh(bench, by_hand)) for _ in range(RUNS)]
    own, baseline = (statistics.median(side) for side in zip(*runs, strict=True))
    return [Row("Five nodes to Ready, against kubeadm", own, baseline, "s", "at most 0.8 times", own <= baseline * 0.8)]
