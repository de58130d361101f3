"""A stand-in for Huawei DCS (FusionCompute), written from the sources that docs/drivers.md lists.

Accounts, all with the password `dcs-Secret1`: `slipway` (userType local), `ada` (domain) and `admin` (portal).
Site `site` (3EB607A6). Template `debian`, with an 8Gi disk on `vms` and a NIC in `nodes`, in compute cluster `a`.
Compute clusters `a`, `b` and, without DRS, `Manual`, each with hosts such as `a-1` to `a-3`. Datastores `vms`, `isos`, `fast`.
Port groups `nodes`, `b` and `storage` on switch `main`; `storage` and `backup` on `second`. Folder `kubernetes/prod`.
CIFS share `//files/isos`, read as `iso` with the password `share-Secret2`. BEFORE A VM IS MADE, set the switch `share`
to the directory, as this process sees it, that the driver has as `isoShare.directory`.

Switches that count down: throttle, failTasks, loseAnswers, expireSessions. `spare: N` lets N changes pass before failTasks or
loseAnswers act. Flags: twoSites, ignoreShutdown, and `misplace: CLUSTER`, which puts each clone there.
A task ends two requests after it began, whether or not anyone asks about it. /_state also has `details`, `volumes`, `rules`, `logins`,
`failedLogins`, `reboots` and `sessions`.
"""

import itertools
import json
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import dcs_guest
from dcs_inventory import CLUSTERS, DATASTORES, FOLDERS, HOSTS, PORT_GROUPS, SITE, SITES, SWITCHES, TEMPLATES, thing, uri
from standin import Cloud, Json, Reply, Request, serve

ACCOUNTS = {"admin": "0", "ada": "1", "slipway": "2"}
PAGE = 2


class Refused(Exception):
    def __init__(self, words: str, code: str = "10000001", status: int = 400) -> None:
        self.reply = Reply(status, {"errorCode": code, "errorDes": words})


def require(condition: object, words: str) -> None:
    if not condition:
        raise Refused(words)


def lookup(items: list[Json], wanted: str) -> Json:
    for item in items:
        if wanted in (item["urn"], item["uri"]):
            return item
    raise Refused(f"{wanted} does not exist", status=404)


def page(key: str, items: list[Json], query: dict[str, str]) -> Json:
    require(0 < int(query["limit"]) <= 100, "The limit is out of range")
    for field in ("name", "group"):
        items = [item for item in items if query.get(field, "").lower() in (item.get(field) or "").lower()]
    return {"total": len(items), key: items[int(query["offset"]) :][: min(PAGE, int(query["limit"]))] or None}


class Dcs(Cloud):
    """Huawei DCS, for tests."""

    def __init__(self, hypervisor: str | None) -> None:
        super().__init__(hypervisor)
        self.numbers = itertools.count(1)
        self.sessions: set[str] = set()
        self.logins = self.failed_logins = self.reboots = self.clock = 0
        self.vms: list[Json] = []
        self.volumes: list[Json] = []
        self.rules: list[Json] = []
        self.tasks: list[Json] = []
        self.pending: list[tuple[int, Json, Callable[[], None], Callable[[], None], bool]] = []
        self.is_spared = False

    def state(self) -> Json:
        isos = [file.name for file in Path(self.switches["share"]).iterdir()] if "share" in self.switches else []
        return {
            "vms": [vm["name"] for vm in self.vms],
            "disks": [volume["name"] for volume in self.volumes],
            "others": isos + [rule["ruleName"] for rule in self.rules],
            "details": {vm["name"]: vm for vm in self.vms},
            "volumes": {volume["name"]: volume for volume in self.volumes},
            "rules": {rule["ruleName"]: sorted(vm["name"] for vm in rule["vms"]) for rule in self.rules},
            "logins": self.logins,
            "failedLogins": self.failed_logins,
            "reboots": self.reboots,
            "sessions": len(self.sessions),
        }

    def handle(self, request: Request) -> Reply:
        self.tick()
        if self.spend("throttle"):
            return Reply(429, headers={"Retry-After": "0"})
        target = urlsplit(request.target)
        try:
            if (request.method, target.path) == ("POST", "/service/session"):
                return self.log_in(request)
            if self.spend("expireSessions"):
                self.sessions.clear()
            if request.headers["X-Auth-Token"] not in self.sessions:
                raise Refused("", "10000002", 401)
            if (request.method, target.path) == ("DELETE", "/service/session"):
                self.sessions.remove(request.headers["X-Auth-Token"])
                return Reply(200)
            if request.method == "GET":
                return Reply(200, self.read(target.path, dict(parse_qsl(target.query))))
            self.is_spared = self.spend("spare")
            answer = self.change(request.method, target.path, json.loads(request.body or "{}"))
            return Reply(503) if not self.is_spared and self.spend("loseAnswers") else Reply(200, answer)
        except Refused as refused:
            return refused.reply
        except KeyError as missing:
            return Refused(f"The request lacks {missing}").reply

    def log_in(self, request: Request) -> Reply:
        user, kind, key, plain = (
            request.headers[name] for name in ("X-Auth-User", "X-Auth-UserType", "X-Auth-Key", "X-ENCRYPT-ALGORITHM")
        )
        if (kind, key, plain) != (ACCOUNTS.get(user, ""), "dcs-Secret1", "1"):
            self.failed_logins += 1
            raise Refused(f"Incorrect username or password: {key}", "10100103")
        self.logins += 1
        self.sessions.add(token := secrets.token_hex())
        return Reply(200, {"validity": 600000}, {"X-Auth-Token": token})

    def read(self, path: str, query: dict[str, str]) -> Json:
        if path == "/service/sites":
            return {"sites": ([thing("urn:sites:0000FFFF", "far")] if self.switches.get("twoSites") else []) + SITES}
        scope = query.get("scope")
        match path.removeprefix(uri(SITE) + "/").split("/"):
            case ["vms"]:
                vms = TEMPLATES if query["isTemplate"] == "true" else self.vms
                return page("vms", [vm for vm in vms if not scope or self.drive(vm, scope)], query)
            case ["volumes"]:
                return page("volumes", self.volumes, query)
            case ["datastores"]:
                return page("datastores", DATASTORES, query)
            case ["hosts"]:
                return page("hosts", [host for host in HOSTS if scope in (None, host["clusterUrn"])], query)
            case ["dvswitchs"]:
                return {"dvSwitchs": SWITCHES}
            case ["dvswitchs", _, "portgroups"]:
                return page("portGroups", PORT_GROUPS[path.removesuffix("/portgroups")], query)
            case ["folder"] if query["type"] == "1":
                return {"folders": [folder for folder in FOLDERS if folder["parentObjUrn"] == query.get("parentObjUrn", SITE)]}
            case ["clusters"]:
                return {"clusters": CLUSTERS}
            case ["clusters", _]:
                cluster = lookup(CLUSTERS, path)
                rules = [rule for rule in self.rules if rule["cluster"] == path]
                return cluster | {"isEnableDrs": cluster["name"] != "Manual", "drsSetting": {"drsRules": rules or None}}
            case ["tasks", _]:
                return lookup(self.tasks, path)
        raise Refused("No such resource", status=404)

    def change(self, method: str, path: str, body: Json) -> Json:
        owner = path.split("/action/")[0]
        match [method, *path.removeprefix(uri(SITE) + "/").split("/")]:
            case ["POST", "vms", _, "action", "clone"]:
                return self.clone(lookup(TEMPLATES, owner), body)
            case ["POST", "vms", _, "action", "start"]:
                return self.start(lookup(self.vms, owner))
            case ["POST", "vms", _, "action", "stop"]:
                return self.stop(lookup(self.vms, owner), body["mode"])
            case ["POST", "vms", _, "action", "reboot"]:
                return self.reboot(lookup(self.vms, owner), body["mode"])
            case ["POST", "vms", _, "action", "attachCdrom"]:
                return self.insert(lookup(self.vms, owner), body)
            case ["POST", "vms", _, "action", "attachvol"]:
                return self.attach(lookup(self.vms, owner), body)
            case ["POST", "vms", _, "action", "detachvol"]:
                vm = lookup(self.vms, owner)
                require(self.drive(vm, body["volUrn"]) and not body.get("isFormat"), "The disk is not attached")
                return self.task(lambda: vm["vmConfig"]["disks"].remove(self.drive(vm, body["volUrn"])))
            case ["DELETE", "vms", _]:
                return self.delete_vm(lookup(self.vms, path))
            case ["POST", "volumes"]:
                volume = self.make_volume(body["name"], body | {"status": "CREATING", "type": body["type"]})
                return self.task(lambda: volume.update(status="USE"), lambda: self.volumes.remove(volume))
            case ["POST", "volumes", _, "action", "expandVol"]:
                volume = lookup(self.volumes, owner)
                require(body["size"] > volume["quantityGB"] * 1024, "The size must be larger")
                drives = filter(None, [volume, *(self.drive(vm, volume["urn"]) for vm in self.vms)])

                def grow() -> None:
                    for drive in drives:
                        drive["quantityGB"] = body["size"] // 1024

                return self.task(grow)
            case ["DELETE", "volumes", _]:
                volume = lookup(self.volumes, path)
                require(not any(self.drive(vm, volume["urn"]) for vm in self.vms), "The disk is attached")
                return self.passing(volume, "DELETING", lambda: self.drop(volume))
            case ["PUT", "clusters", _]:
                return self.change_rule(lookup(CLUSTERS, path), *body["drsSetting"]["drsRules"])
        raise Refused("No such resource", status=404)

    def task(self, finish: Callable[[], None], undo: Callable[[], None] = lambda: None) -> Json:
        task = thing(f"{SITE}:tasks:{next(self.numbers)}", "task", status="running", reason=None, reasonDes=None)
        self.tasks.append(task)
        self.pending.append((self.clock + 2, task, finish, undo, not self.is_spared and self.spend("failTasks")))
        return {"taskUrn": task["urn"], "taskUri": task["uri"]}

    def passing(self, item: Json, status: str, finish: Callable[[], None], field: str = "status") -> Json:
        """A task during which the item has another status."""
        before, item[field] = item[field], status
        return self.task(finish, lambda: item.update({field: before}))

    def tick(self) -> None:
        self.clock += 1
        while self.pending and self.pending[0][0] <= self.clock:
            _, task, finish, undo, is_doomed = self.pending.pop(0)
            try:
                if is_doomed:
                    raise ValueError("The host is out of resources")
                finish()
                task["status"] = "success"
            except (ValueError, OSError) as error:
                undo()
                task.update(status="failed", reason="10300005", reasonDes=str(error))

    def drive(self, vm: Json, urn: str) -> Json | None:
        return next((drive for drive in vm["vmConfig"]["disks"] or [] if drive.get("volumeUrn") == urn), None)

    def make_volume(self, name: str, shape: Json) -> Json:
        lookup(DATASTORES, shape["datastoreUrn"])
        require(shape["quantityGB"] >= 1, "The size is out of range")
        self.volumes.append(volume := {"status": "USE"} | shape | thing(f"{SITE}:volumes:{next(self.numbers)}", name))
        return volume

    def drop(self, volume: Json) -> None:
        self.volumes.remove(volume)
        self.host("drop-disk", id=disk_id(volume["urn"]))

    def clone(self, template: Json, body: Json) -> Json:
        require(body["autoBoot"] is False, "This stand-in starts no clone by itself")
        config, place = body["vmConfig"], lookup(CLUSTERS + HOSTS, body.get("location") or template["clusterUrn"])
        cluster = lookup(CLUSTERS, place.get("clusterUrn") or place["urn"])
        cluster = next((other for other in CLUSTERS if other["name"] == self.switches.get("misplace")), cluster)
        lookup(SITES + FOLDERS, body.get("parentObjUrn", SITE))
        for nic in config["nics"]:
            lookup([group for groups in PORT_GROUPS.values() for group in groups], nic["portGroupUrn"])
        vm = body | thing(f"{SITE}:vms:i-{next(self.numbers):08X}", body["name"], status="creating", cdRomStatus="empty")
        vm.update(clusterUrn=cluster["urn"], clusterName=cluster["name"], vmConfig={"disks": None, "nics": None})
        self.vms.append(vm)

        def finish() -> None:
            config["disks"][0]["quantityGB"] = template["vmConfig"]["disks"][0]["quantityGB"]
            for disk in config["disks"]:
                disk["volumeUrn"] = self.make_volume(f"{vm['name']}-{disk['sequenceNum']}", disk)["urn"]
            for number, nic in enumerate(config["nics"]):
                nic.update(sequenceNum=number, ip="0.0.0.0", mac="28:6e:d4:" + next(self.numbers).to_bytes(3).hex(":"))
            config["nics"].reverse()
            vm.update(status="stopped", vmConfig=config)

        return self.task(finish, lambda: self.vms.remove(vm)) | {"urn": vm["urn"], "uri": vm["uri"]}

    def attach(self, vm: Json, body: Json) -> Json:
        volume, drives = lookup(self.volumes, body["volUrn"]), vm["vmConfig"]["disks"]
        require(volume["status"] == "USE", "The disk is busy")
        require(not any(self.drive(other, volume["urn"]) for other in self.vms), "The disk is attached")
        place = {"pciType": body["pciType"], "sequenceNum": body["sequenceNum"]}
        require(not any(place.items() <= drive.items() for drive in drives), "The slot is taken")
        return self.task(lambda: drives.append(place | {"volumeUrn": volume["urn"], "quantityGB": volume["quantityGB"]}))

    def start(self, vm: Json) -> Json:
        require(vm["status"] == "stopped", "The VM is not stopped")

        def finish() -> None:
            if "userData" in vm:
                self.boot(vm)
            vm["status"] = "running"

        return self.passing(vm, "starting", finish)

    def insert(self, vm: Json, body: Json) -> Json:
        require(vm["status"] == "running" and vm["cdRomStatus"] == "empty", "The VM is not running, or has a CD")
        name = re.fullmatch(r"//files/isos/([\w .-]+)", body["devicePath"])
        if body["protocol"] != "cifs" or not name:
            raise Refused("The path is not valid")

        def finish() -> None:
            if (body.get("username"), body.get("password")) != ("iso", "share-Secret2") or "share" not in self.switches:
                raise ValueError(f"Failed to mount the share with the password {body.get('password')}")
            config = dcs_guest.read_config_drive(Path(self.switches["share"], name[1]).read_bytes())
            # Until now Ignition was waiting for the CD. It reads one only at the first boot.
            if "userData" not in vm:
                vm["userData"] = config
                self.boot(vm)
            vm["cdRomStatus"] = "fill"

        return self.passing(vm, "injecting", finish, "cdRomStatus")

    def boot(self, vm: Json) -> None:
        nic = min(vm["vmConfig"]["nics"], key=lambda nic: nic["sequenceNum"])
        address = dcs_guest.address_of(nic["mac"], vm["userData"])
        nic["ip"] = address.split("/")[0] if address else "0.0.0.0"
        disks = [{"id": disk_id(drive["volumeUrn"]), "bytes": drive["quantityGB"] << 30} for drive in vm["vmConfig"]["disks"][1:]]
        self.host("boot", name=vm["name"], address=address, userData=vm["userData"], disks=disks)

    def stop(self, vm: Json, mode: str) -> Json:
        require(vm["status"] == "running" or (vm["status"], mode) == ("stopping", "force"), "The VM is not running")
        if mode == "safe" and self.switches.get("ignoreShutdown"):
            return self.passing(vm, "stopping", lambda: None)

        def finish() -> None:
            if "userData" in vm and vm["status"] != "stopped":
                self.host("halt", name=vm["name"])
            vm.update(status="stopped", cdRomStatus="empty")

        return self.passing(vm, "stopping", finish)

    def reboot(self, vm: Json, mode: str) -> Json:
        require(vm["status"] == "running" and mode in ("safe", "force"), "The VM is not running, or the mode is unknown")
        self.reboots += 1

        def finish() -> None:
            if "userData" in vm and vm["status"] == "running":
                self.host("halt", name=vm["name"])
                self.boot(vm)

        return self.task(finish)

    def delete_vm(self, vm: Json) -> Json:
        require(vm["status"] == "stopped", "The VM is not stopped")

        def finish() -> None:
            if "userData" in vm:
                self.host("destroy", name=vm["name"])
            self.vms.remove(vm)
            for drive in vm["vmConfig"]["disks"]:
                self.drop(lookup(self.volumes, drive["volumeUrn"]))
            for rule in self.rules:
                rule["vms"] = [member for member in rule["vms"] if member["urn"] != vm["urn"]]

        return self.passing(vm, "shutting-down", finish)

    def change_rule(self, cluster: Json, change: Json) -> Json:
        rules = {rule["ruleIndex"]: rule for rule in self.rules if rule["cluster"] == cluster["uri"]}
        if change["operationType"] == 0:
            self.rules.remove(rules[change["ruleIndex"]])
            return {}
        require(cluster["name"] != "Manual" and change["ruleType"] == 2, "DRS is disabled, or the type is not supported")
        require(all(lookup(self.vms, vm["urn"])["clusterUrn"] == cluster["urn"] for vm in change["vms"]), "A VM is elsewhere")
        if change["operationType"] == 1:
            rules[change["ruleIndex"]]["vms"] = change["vms"]
        else:
            require(all(rule["ruleName"] != change["ruleName"] for rule in rules.values()), "The name is taken")
            self.rules.append(change | {"ruleIndex": next(self.numbers), "cluster": cluster["uri"]})
        return {}


def disk_id(urn: str) -> str:
    return "dcs-" + urn.rpartition(":")[2]


if __name__ == "__main__":
    serve(Dcs)
