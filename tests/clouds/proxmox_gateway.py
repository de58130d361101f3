"""The front of the Proxmox stand-in: the token, forms, uploads, the check against the schema, and tasks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import proxmox_schema
from proxmox_site import Refused, require
from standin import Cloud, Json, Reply, Request

TOKEN = "slipway@pve!ci"
Given = dict[str, str]


@dataclass
class Task:
    listed: Json
    due: int
    finish: Callable[[], None]
    undo: Callable[[], None]
    is_doomed: bool
    outcome: str | None = None


class Gateway(Cloud):
    def __init__(self, hypervisor: str | None) -> None:
        super().__init__(hypervisor)
        self.schema = proxmox_schema.load()
        self.routes: dict[tuple[str, str], Callable[[Given], Any]] = {}
        self.unchecked: set[tuple[str, str]] = set()
        self.violations: list[str] = []
        self.tasks: dict[str, Task] = {}
        self.clock, self.is_spared, self.uploaded = 0, False, b""

    def handle(self, request: Request) -> Reply:
        self.tick()
        if self.spend("throttle"):
            return Reply(429, headers={"Retry-After": "0"})
        if request.headers["Authorization"] != f"PVEAPIToken={TOKEN}=pve-Secret1":
            return Reply(401)
        try:
            route, given = self.parse(request)
            if self.schema:
                self.unchecked.discard(route)
                self.conform(route, list(proxmox_schema.request_faults(self.schema, *route, given)))
            if self.switches.get("hosts", {}).get(given.get("node")) in ("offline", "unreachable"):
                return Reply(595)
            is_change = request.method != "GET"
            self.is_spared = not is_change or self.spend("spare")
            data = self.routes[route](given)
            if self.schema:
                self.conform(route, list(proxmox_schema.answer_faults(self.schema[route[1]][route[0]]["returns"], data)))
            return Reply(596) if not self.is_spared and self.spend("loseAnswers") else Reply(200, {"data": data})
        except Refused as refused:
            return Reply(refused.status, {"data": None, "message": f"{refused}\n"} | ({"errors": refused.errors} if refused.errors else {}))

    def parse(self, request: Request) -> tuple[tuple[str, str], Given]:
        target = urlsplit(request.target)
        if request.body and request.method not in ("POST", "PUT"):
            raise Refused(f"Unexpected content for method '{request.method}'", 501)
        if boundary := request.headers.get_boundary():
            part, end = f'--{boundary}\r\nContent-Disposition: form-data; name="', f"\r\n--{boundary}--"
            form = f'{part}content"\r\n\r\n(\\w+)\r\n{part}filename"; filename="([^"]+)".*?\r\n\r\n(.*){end}'
            if not (parts := re.match(form.encode(), request.body, re.DOTALL)):
                raise Refused("upload failed")
            given, self.uploaded = {"content": parts[1].decode(), "filename": parts[2].decode()}, parts[3]
        else:
            given = dict(parse_qsl(f"{request.body.decode()}&{target.query}".replace(";", "&"), keep_blank_values=True))
        for method, route in self.routes:
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", route).replace("<volume>[^/]", "<volume>.")
            if method == request.method and (found := re.fullmatch("/api2/json" + pattern, unquote(target.path))):
                return (method, route), given | found.groupdict()
        raise Refused(f"Method '{request.method} {target.path}' not implemented", 501)

    def conform(self, route: tuple[str, str], faults: list[str]) -> None:
        if faults:
            self.violations += [f"{' '.join(route)}: {fault}" for fault in faults]
            raise Refused("Parameter verification failed.", 400, {"schema": "; ".join(faults)})

    def task(self, host: str, kind: str, subject: str, finish: Callable[[], None], undo: Callable[[], None] = lambda: None) -> str:
        pid = len(self.tasks) + 1
        upid = f"UPID:{host}:{pid:08X}:00000001:00000001:{kind}:{subject}:{TOKEN}:"
        listed = {"upid": upid, "node": host, "pid": pid, "pstart": 1, "starttime": 1, "type": kind, "id": subject, "user": TOKEN}
        self.tasks[upid] = Task(listed, self.clock + 2, finish, undo, not self.is_spared and self.spend("failTasks"))
        return upid

    def running_tasks(self) -> list[Task]:
        return [task for task in self.tasks.values() if task.outcome is None]

    def tick(self) -> None:
        for task in self.running_tasks():
            if task.due <= self.clock + 1 and task.listed["type"] not in self.switches.get("hold", []):
                try:
                    require(not task.is_doomed, "no space left on device")
                    task.finish()
                    task.outcome = "WARNINGS: 1" if task.listed["type"] == "qmstart" else "OK"
                except (Refused, ValueError, OSError) as error:
                    task.undo()
                    task.outcome = str(error)
        self.clock += 1

    def named_task(self, given: Given) -> Task:
        task = self.tasks.get(given["upid"])
        if not task or task.listed["node"] != given["node"]:
            raise Refused("Parameter verification failed.", 400, {"upid": "no such task"})
        return task

    def task_status(self, given: Given) -> Json:
        task = self.named_task(given)
        return task.listed | ({"status": "stopped", "exitstatus": task.outcome} if task.outcome else {"status": "running"})

    def active_tasks(self, given: Given) -> list[Json]:
        listed = (task.listed | {"status": "RUNNING"} for task in self.running_tasks() if given.get("source") == "active")
        wanted = {field: given[name] for field, name in (("node", "node"), ("id", "vmid"), ("type", "typefilter")) if name in given}
        return [task for task in listed if wanted.items() <= task.items()]

    def abort(self, given: Given) -> None:
        task = self.named_task(given)
        task.outcome = task.outcome or "received interrupt"
