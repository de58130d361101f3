"""Ten real agents, beside ten Salt minions and ten Ansible hosts."""

import json
import os
import statistics
import time
from pathlib import Path

from harness import RUNS, Bench, Row, cpu_seconds, median_seconds, megabytes, run, until
from installation import Installation

NAMES = [f"node-{number}" for number in range(10)]
FILES = {f"file-{number}": f"setting = {number}\n" * 20 for number in range(20)}
IDLE_SECONDS = 30


def write(path: Path, value: object) -> Path:
    """JSON is YAML too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def slipway(bench: Bench) -> tuple[float, float, float, float]:
    site, agent, agents = Installation(bench), bench.programs / "slipway-agent", []
    token = site.token(len(NAMES))
    files = [{"type": "file", "path": f"/{name}", "contents": text, "mode": "0644"} for name, text in FILES.items()]
    wanted = write(bench.scratch / "files.yaml", files)
    for name in NAMES:
        journal = bench.scratch / "journals" / name
        run(agent, "join", "-", "--no-service", "--name", name, "--dir", journal, given=token)
        agents.append(bench.start(name, agent, "run", "--dir", journal))
        agents[-1].await_output("connected to the broker")
    pids = [process.child.pid for process in agents]
    ping = median_seconds(*site.cli, "ping", says="10 of 10")

    def idle_percent() -> float:
        before = sum(map(cpu_seconds, pids))
        time.sleep(IDLE_SECONDS)
        return (sum(map(cpu_seconds, pids)) - before) / len(pids) / IDLE_SECONDS * 100

    cpu = statistics.median(idle_percent() for _ in range(RUNS))
    memory = statistics.median(megabytes(pid, "VmRSS") for pid in pids)

    # Each now under a root of its own, so that each has its own files.
    for name, process in zip(NAMES, agents, strict=True):
        journal, root = bench.scratch / "journals" / name, bench.scratch / "hosts" / name
        process.kill()
        run(agent, "apply", wanted, "--root", root)
        bench.start(name, agent, "run", "--dir", journal, "--root", root).await_output("connected to the broker")
    return ping, median_seconds(*site.cli, "compare", "-f", wanted, says="10 of 10"), memory, cpu


def salt(bench: Bench, tools: Path) -> tuple[float, float, float]:
    base = bench.scratch / "salt"
    states = {
        "{{ root }}/" + name: {"file.managed": [{"contents": text}, {"mode": "0644"}]} for name, text in FILES.items()
    }
    state = write(base / "states/files.sls", states)
    state.write_text(f"{{% set root = '{bench.scratch}/hosts/' ~ grains.id %}}\n{state.read_text()}")
    common = {"enable_fqdns_grains": False, "enable_gpu_grains": False}
    master = {"interface": "127.0.0.1", "auto_accept": True, "file_roots": {"base": [str(state.parent)]}}
    write(base / "master/master", {"root_dir": str(base / "master"), **master, **common})
    processes = [bench.start("salt-master", tools / "salt-master", "-c", base / "master")]
    for name in NAMES:
        minion = {"root_dir": str(base / name), "id": name, "master": "127.0.0.1"}
        write(base / name / "minion", {**minion, **common})
        processes.append(bench.start(f"salt-{name}", tools / "salt-minion", "-c", base / name))
    cli = (tools / "salt", "-c", base / "master", "--timeout", 120, "*")

    def all_answer() -> bool:
        try:
            return run(*cli[:3], "*", "test.ping").count("True") == len(NAMES)
        except RuntimeError:
            return False

    until("the minions answer", all_answer)
    # They go on loading modules for a while after they have connected.
    time.sleep(IDLE_SECONDS)

    def largest(pid: int) -> float:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return max([megabytes(pid, "VmRSS"), *(largest(int(child)) for child in children)])

    memory = statistics.median(largest(process.child.pid) for process in processes[1:])
    ping = median_seconds(*cli, "test.ping", says="True", times=len(NAMES))
    check = (*cli, "state.apply", "files", "test=True")
    run(*check)
    checked = median_seconds(*check, says="is in the correct state", times=len(NAMES) * len(FILES))
    for process in processes:
        process.kill()
    return ping, checked, memory


def ansible(bench: Bench, tools: Path) -> tuple[float, float]:
    os.environ |= {"ANSIBLE_HOME": str(bench.scratch / "ansible"), "ANSIBLE_PIPELINING": "true", "LC_ALL": "C.UTF-8"}
    os.environ["ANSIBLE_REMOTE_TMP"] = str(bench.scratch / "ansible/remote")
    own = {"ansible_connection": "local", "ansible_python_interpreter": str(tools / "python")}
    inventory = write(bench.scratch / "inventory.yaml", {"all": {"hosts": dict.fromkeys(NAMES, own)}})
    root = f"{bench.scratch}/hosts/{{{{ inventory_hostname }}}}"
    tasks = [{"copy": {"dest": f"{root}/{name}", "content": text, "mode": "0644"}} for name, text in FILES.items()]
    playbook = write(bench.scratch / "playbook.yaml", [{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    flags = ("--inventory", inventory, "--forks", len(NAMES))
    return (
        median_seconds(tools / "ansible", *flags, "all", "-m", "ping", says="pong", times=len(NAMES)),
        median_seconds(tools / "ansible-playbook", *flags, "--check", playbook, says="changed=0", times=len(NAMES)),
    )


def measure(bench: Bench) -> list[Row]:
    for name in NAMES:
        (bench.scratch / "hosts" / name).mkdir(parents=True)
    tools = bench.tools.parent / "peers/bin"
    ping, check, memory, cpu = slipway(bench)
    salt_ping, salt_check, salt_memory = salt(bench, tools)
    ansible_ping, ansible_check = ansible(bench, tools)
    return [
        Row("Ping 10 agents, against Salt", ping, salt_ping, "s", "50 times faster", ping * 50 <= salt_ping),
        Row("Ping 10 agents, against Ansible", ping, ansible_ping, "s", "faster", ping < ansible_ping),
        Row("Check 20 files on 10, against Salt", check, salt_check, "s", "50 times faster", check * 50 <= salt_check),
        Row("Check 20 files on 10, against Ansible", check, ansible_check, "s", "faster", check < ansible_check),
        Row("Idle agent's memory, against Salt", memory, salt_memory, "MB", "at most 15", memory <= 15),
        Row("Idle agent's CPU", cpu, None, "% of a core", "under 0.1", cpu < 0.1),
    ]
