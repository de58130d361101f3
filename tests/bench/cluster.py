"""Three control planes and two workers in the lab, built and upgraded beside scripted kubeadm."""

import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import RUNS, Bench, Row, run, seconds, succeeds, until

HERE = Path(__file__).resolve().parent
LAB, DEPLOY = HERE.parent / "lab/lab", HERE.parent / "lab/deploy"
NODES = ["n1", "n2", "n3", "n4", "n5"]
OLD, NEW = "1.33.4", "1.34.3"
TARGET = 0.7
LOOKUP = "until timeout 1 nslookup -type=a kubernetes.default.svc.cluster.local.; do sleep 0.2; done"


def await_dns() -> None:
    """Both sides end with this: a new pod is answered."""
    kubectl = (LAB, "exec", "n1", "kubectl", "--kubeconfig", "/etc/kubernetes/admin.conf")
    run(*kubectl, "run", "lookup", "--restart", "Never", "--image", "registry.k8s.io/busybox:lab", "--", "sh", "-c", LOOKUP)
    run(*kubectl, "wait", "pod/lookup", "--timeout", "5m", "--for", "jsonpath={.status.phase}=Succeeded")


def timed(work: Callable[[], object]) -> float:
    return seconds(work) + seconds(await_dns)


def enrol(bench: Bench) -> None:
    run(DEPLOY, "controller", bench.programs)
    for index, node in enumerate(NODES):
        run(DEPLOY, "node", bench.programs, node, "role=control-plane" if index < 3 else "role=worker")
    until("the agents answer", lambda: succeeds(LAB, "exec", "ctl", "slipway", "ping"))


def apply(version: str) -> None:
    manifest = (HERE / "cluster.yaml").read_text().replace(NEW, version)
    run(LAB, "exec", "ctl", "slipway", "apply", "-f", "-", "--timeout", "25m", given=manifest)


def build_with_slipway(bench: Bench) -> float:
    enrol(bench)
    return timed(lambda: apply(NEW))


def build_by_hand(_: Bench) -> float:
    return timed(lambda: run(HERE / "by-hand", f"v{NEW}", "whole"))


def upgrade_with_slipway(bench: Bench) -> float:
    enrol(bench)
    run(LAB, "install", "ctl", HERE.parent / "lab/upstream", "/root")
    run(LAB, "exec", "ctl", "/root/upstream")
    apply(OLD)
    return timed(lambda: apply(NEW))


def upgrade_by_hand(_: Bench) -> float:
    run(HERE / "by-hand", f"v{OLD}", "whole")
    return timed(lambda: run(HERE / "upgrade-by-hand", NEW))


def afresh(bench: Bench, work: Callable[[Bench], float]) -> float:
    try:
        run(LAB, "up", "ctl", *NODES)
        figure = work(bench)
    finally:
        run(LAB, "down")
    print(work.__name__, round(figure, 1), file=sys.stderr)
    return figure


def compare(bench: Bench, name: str, versions: str, sides: list[Callable[[Bench], float]]) -> list[Row]:
    """The first of the versions is the one that the hosts have installed."""
    os.environ |= {"SLIPWAY_LAB": "bench", "SLIPWAY_LAB_KUBERNETES": versions}
    run(LAB, "down")
    runs = [[afresh(bench, side) for side in sides] for _ in range(RUNS)]
    own, baseline = (statistics.median(side) for side in zip(*runs, strict=True))
    return [Row(name, own, baseline, "s", f"at most {TARGET} times", own <= baseline * TARGET)]


def measure(bench: Bench) -> list[Row]:
    return compare(bench, "Five nodes until DNS answers, against kubeadm", NEW, [build_with_slipway, build_by_hand])


def measure_upgrade(bench: Bench) -> list[Row]:
    return compare(bench, "Their upgrade, against kubeadm", f"{OLD} {NEW}", [upgrade_with_slipway, upgrade_by_hand])
