"""Measures Slipway beside its baselines. Run it as root, through `make bench`.

usage: run.py PROGRAMS TOOLS [cluster] [upgrade] [peers] [fleet] [members]
"""

import ctypes
import json
import os
import resource
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import cluster
import fleet
import members
import peers
from harness import Bench, Row, run

CLONE_NEWNET = 0x40000000
# The lab's come first, since it may have to be built, and that needs a network.
ON_THE_LAB = {"cluster": cluster.measure, "upgrade": cluster.measure_upgrade}
GROUPS = ON_THE_LAB | {"peers": peers.measure, "fleet": fleet.measure, "members": members.measure}


def keep_to_loopback() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    run("ip", "link", "set", "lo", "up")


def show(rows: list[Row]) -> None:
    print(f"{'':52}{'Slipway':>9}{'Baseline':>10}  {'Unit':12}{'Target':19}Met")
    for row in rows:
        baseline, met = "-" if row.baseline is None else f"{row.baseline:.3g}", "yes" if row.met else "NO"
        print(f"{row.name:52}{row.slipway:9.3g}{baseline:>10}  {row.unit:12}{row.target:19}{met}")


def main(programs: str, tools: str, *wanted: str) -> None:
    if set(wanted) - set(GROUPS):
        sys.exit(__doc__)
    os.environ["PATH"] = f"{tools}:{os.environ['PATH']}:/usr/sbin:/sbin"
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows: list[Row] = []
    for name in (name for name in GROUPS if name in wanted or not wanted):
        print(f"Measuring: {name}", file=sys.stderr)
        if name not in ON_THE_LAB:
            keep_to_loopback()
        with ExitStack() as stack:
            # On a real disk, so that a synced write costs what it costs.
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            rows += GROUPS[name](Bench(Path(programs), Path(tools), scratch, stack))
        # So that a group that fails does not lose the earlier ones.
        Path(programs).with_name("bench.json").write_text(json.dumps([asdict(row) for row in rows], indent=2) + "\n")
    show(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
