"""A stand-in for Proxmox VE, written from the sources that docs/proxmox.md lists.

The token is `slipway@pve!ci`, with the secret `pve-Secret1`, and the resource pool `kubernetes`. proxmox_site.py has the hosts, bridges,
storage and VM templates. Requests arrive at pve1. A task ends two requests after it began, whether or not anyone asks about it.
The names and power in /cluster/resources lag, as statistics do.

Switches that count down: throttle, failTasks, loseAnswers, and `steal` and `stealLate`, by which another VM takes a clone's id before its
request or its task. `spare: N` lets N changes pass before failTasks or loseAnswers act. Others: noQuorum, `hastate`, `lock`, `denied` (privileges),
`hold` (kinds of task that do not end), and `hosts`, which gives some `offline`, `unknown` or `unreachable`.
/_state also has `details`, `reboots`, `requests`, `tasks`, and, if there is a schema to check against, `violations` and `unchecked` routes.
"""

import re
from collections.abc import Callable

import proxmox_guest
from proxmox_gateway import Gateway, Given
from proxmox_site import BRIDGES, GI, HOSTS, STORAGES, Refused, Site, Vm, Volume, is_drive, option, require
from standin import Json, serve

VM, STORAGE = "/nodes/{node}/qemu/{vmid}", "/nodes/{node}/storage/{storage}"


class Proxmox(Gateway):
    """Proxmox VE, for tests."""

    def __init__(self, hypervisor: str | None) -> None:
        super().__init__(hypervisor)
        self.site = Site(lambda volume: self.host("drop-disk", id=disk_id(volume)))
        self.statistics: dict[int, Json] = {}
        self.pools: dict[int, str] = {}
        self.routes = {
            ("GET", "/access/permissions"): self.permissions,
            ("GET", "/cluster/nextid"): self.check_id,
            ("GET", "/cluster/resources"): self.resources,
            ("GET", "/cluster/status"): lambda _: [{"type": "cluster", "id": "cluster", "name": "lab", "quorate": self.quorate()}],
            ("GET", "/nodes/{node}/network"): lambda given: [{"iface": name, "type": "bridge"} for name in BRIDGES[given["node"]]],
            ("POST", "/nodes/{node}/startall"): lambda given: self.task(given["node"], "startall", "", lambda: None),
            ("GET", "/nodes/{node}/tasks"): self.active_tasks,
            ("GET", "/nodes/{node}/tasks/{upid}/status"): self.task_status,
            ("DELETE", "/nodes/{node}/tasks/{upid}"): self.abort,
            ("GET", f"{STORAGE}/content"): self.content,
            ("POST", f"{STORAGE}/content"): self.allocate,
            ("DELETE", STORAGE + "/content/{volume}"): self.free,
            ("POST", f"{STORAGE}/upload"): self.upload,
            ("GET", f"{VM}/config"): lambda given: self.vm(given).config | {"digest": self.vm(given).digest()},
            ("GET", f"{VM}/status/current"): self.status,
            ("POST", f"{VM}/clone"): self.clone,
            ("POST", f"{VM}/config"): self.configure,
            ("PUT", f"{VM}/resize"): self.resize,
            ("POST", f"{VM}/move_disk"): self.move_disk,
            ("POST", f"{VM}/status/start"): lambda given: self.power(given, "qmstart", self.boot),
            ("POST", f"{VM}/status/stop"): lambda given: self.power(given, "qmstop", self.halt),
            ("POST", f"{VM}/status/shutdown"): lambda given: self.power(given, "qmshutdown", self.halt),
            ("POST", f"{VM}/status/reboot"): lambda given: self.power(given, "qmreboot", self.halt, self.boot),
            ("POST", f"{VM}/status/suspend"): lambda given: self.power(given, "qmpause", lambda vm: setattr(vm, "paused", True)),
            ("POST", f"{VM}/status/resume"): lambda given: self.power(given, "qmresume", lambda vm: setattr(vm, "paused", False)),
            ("DELETE", VM): self.destroy,
        }
        self.unchecked = set(self.routes)

    def state(self) -> Json:
        vms = [vm for vm in self.site.vms.values() if "template" not in vm.config]
        made = [volume.volid for volume in self.site.volumes if ":base-" not in volume.volid]
        details = {vm.config.get("name", str(vm.id)): vars(vm) | {"pool": self.pools.get(vm.id)} for vm in vms}
        checks = {"violations": self.violations, "unchecked": sorted(map(" ".join, self.unchecked))} if self.schema else {}
        return checks | {
            "vms": [vm.config.get("name", str(vm.id)) for vm in vms],
            "disks": [re.sub(r".*vm-999000000-|\.raw$", "", volid) for volid in made if ":iso/" not in volid],
            "others": [volid for volid in made if ":iso/" in volid],
            "details": details,
            "reboots": sum(task.listed["type"] == "qmreboot" for task in self.tasks.values()),
            "requests": self.clock,
            "tasks": [task.listed["type"] for task in self.tasks.values()],
        }

    def tick(self) -> None:
        super().tick()
        if self.clock % 40 == 1:
            for vm in self.site.vms.values():
                name, power = vm.config.get("name", f"VM {vm.id}"), "running" if vm.running else "stopped"
                self.statistics[vm.id] = {"name": name, "status": power, "template": vm.config.get("template", 0)}

    def quorate(self) -> int:
        return int(not self.switches.get("noQuorum"))

    def may(self, privilege: str) -> bool:
        return privilege not in self.switches.get("denied", [])

    def permissions(self, given: Given) -> Json:
        return {given["path"]: dict.fromkeys(filter(self.may, ["VM.Audit", "Datastore.Allocate"]), 1)}

    def check_id(self, given: Given) -> int:
        if int(given["vmid"]) in self.site.vms:
            raise Refused("Parameter verification failed.", 400, {"vmid": f"VM {given['vmid']} already exists"})
        return int(given["vmid"])

    def resources(self, _: Given) -> list[Json]:
        found: list[Json] = [{"id": "/pool/kubernetes", "type": "pool", "pool": "kubernetes"}]
        for host, free in HOSTS.items():
            state = self.switches.get("hosts", {}).get(host, "online").replace("unreachable", "online")
            is_heard = state == "online"
            found.append({"id": f"node/{host}", "type": "node", "node": host, "status": state, "maxmem": 64 * GI, "mem": 64 * GI - free})
            for name, storage in STORAGES.items():
                status = "available" if is_heard else "unknown"
                found.append({"id": f"storage/{host}/{name}", "type": "storage", "node": host, "storage": name, "status": status} | storage)
            for vm in self.site.vms.values():
                if vm.host == host and self.may("VM.Audit"):
                    entry = {"id": f"qemu/{vm.id}", "type": "qemu", "vmid": vm.id, "node": host, "status": "unknown"}
                    current = {"tags": vm.config.get("tags"), "lock": vm.config.get("lock"), "hastate": self.switches.get("hastate")}
                    current = {key: value for key, value in current.items() if value}
                    found.append(entry | current | (self.statistics.get(vm.id, {}) if is_heard else {}))
        return found

    def content(self, given: Given) -> list[Json]:
        def is_wanted(volume: Volume) -> bool:
            is_iso, owner = ":iso/" in volume.volid, str(volume.owner())
            fits = given["content"] == ("iso" if is_iso else "images") and given.get("vmid", owner) == owner
            return fits and volume.volid.startswith(given["storage"] + ":") and (is_iso or self.may("Datastore.Allocate"))

        return [{"volid": it.volid, "size": it.size, "format": "raw"} for it in self.site.seen_from(given["node"]) if is_wanted(it)]

    def allocate(self, given: Given) -> str:
        size = int(given["size"].removesuffix("G")) * GI
        return self.site.allocate(given["node"], given["storage"], int(given["vmid"]), given["filename"], size).volid

    def free(self, given: Given) -> str:
        return self.task(given["node"], "imgdel", given["storage"], lambda: self.site.free(self.site.volume(given["node"], given["volume"])))

    def upload(self, given: Given) -> str:
        host, storage, name, image = given["node"], given["storage"], "iso/" + given["filename"], self.uploaded

        def finish() -> None:
            known = [volume for volume in self.site.seen_from(host) if volume.volid == f"{storage}:{name}"]
            (known[0] if known else self.site.add(host, storage, "iso", name, len(image))).image = image

        return self.task("pve1", "imgcopy", "", finish)

    def vm(self, given: Given) -> Vm:
        return self.site.vm(given["node"], given["vmid"])

    def status(self, given: Given) -> Json:
        vm = self.vm(given)
        power, lock = "running" if vm.running else "stopped", vm.config.get("lock") or self.switches.get("lock")
        status = {"vmid": vm.id, "status": power, "qmpstatus": "paused" if vm.paused else power, "ha": {"managed": 0}}
        return status | ({"lock": lock} if lock else {})

    def clone(self, given: Given) -> str:
        template, vmid, storage, vms = self.vm(given), int(given["newid"]), given.get("storage"), self.site.vms
        host = given.get("target", template.host)
        require(given.get("pool", "kubernetes") == "kubernetes", f"pool '{given.get('pool')}' does not exist")
        require(given.get("full") == "1" or not storage, "parameter 'storage' not allowed for linked clones")
        used = [options.partition(":")[0] for options in template.drives().values()] + ([storage] if storage else [])
        require(host == template.host or all(STORAGES[name]["shared"] for name in used), f"can't clone VM to node '{host}'")
        stranger, taken = Vm(vmid, "pve1", {"name": f"stranger-{vmid}"}), f"unable to create VM {vmid}: config file already exists"
        if self.spend("steal"):
            vms[vmid] = stranger
        require(vmid not in vms, taken)
        if self.spend("stealLate"):
            vms[vmid] = stranger
            return self.task(template.host, "qmclone", str(template.id), lambda: require(False, taken))
        vm = vms[vmid] = Vm(vmid, template.host, {"lock": "clone"})

        def finish() -> None:
            vm.config = self.site.copy(template, vmid, storage) | {key: given[key] for key in ("name", "description") if key in given}
            vm.host, self.pools[vmid] = host, given.get("pool", "")

        return self.task(template.host, "qmclone", str(template.id), finish, lambda: self.site.destroy(vm, True))

    def change(self, given: Given, kind: str, finish: Callable[[Vm], None]) -> str:
        vm = self.vm(given)

        def locked() -> None:
            vm.check_lock()
            finish(vm)

        return self.task(vm.host, kind, str(vm.id), locked)

    def configure(self, given: Given) -> str:
        require(given.get("digest") in (None, self.vm(given).digest()), "checksum mismatch (file change by other user?)")

        def finish(vm: Vm) -> None:
            for key in filter(None, given.get("delete", "").split(",")):
                require(not is_drive(key) or not vm.config.get("protection"), f"can't remove drive '{key}' - protection mode enabled")
                self.site.unset(vm, key)
            for key in sorted(given.keys() - {"node", "vmid", "digest", "delete"}):
                self.site.set(vm, key, given[key])

        return self.change(given, "qmconfig", finish)

    def resize(self, given: Given) -> str:
        def finish(vm: Vm) -> None:
            volume, size = self.site.volume(vm.host, vm.config[given["disk"]]), int(given["size"].removesuffix("G")) * GI
            require(size >= volume.size, "shrinking disks is not supported")
            volume.size, vm.config[given["disk"]] = size, re.sub(r"size=\w+", "size=" + given["size"], vm.config[given["disk"]])

        return self.change(given, "resize", finish)

    def move_disk(self, given: Given) -> str:
        """For a test that plays an administrator. The copy belongs to the VM, and the source is deleted."""

        def finish(vm: Vm) -> None:
            old = self.site.volume(vm.host, vm.config[given["disk"]])
            new = self.site.allocate(vm.host, given["storage"], vm.id, None, old.size)
            vm.config[given["disk"]] = vm.config[given["disk"]].replace(old.volid, new.volid)
            self.site.free(old)

        return self.change(given, "qmmove", finish)

    def power(self, given: Given, kind: str, *steps: Callable[[Vm], None]) -> str:
        require(kind not in ("qmshutdown", "qmreboot") or not self.vm(given).paused, "VM is paused - cannot shutdown")
        require(kind != "qmreboot" or self.vm(given).running, f"VM {given['vmid']} not running")
        earlier = [task for task in self.running_tasks() if task.listed["id"] == given["vmid"]]

        def finish(vm: Vm) -> None:
            require(all(task.outcome for task in earlier), f"can't lock file '/var/lock/qemu-server/lock-{vm.id}.conf' - got timeout")
            for step in steps:
                step(vm)

        return self.change(given, kind, finish)

    def boot(self, vm: Vm) -> None:
        require(not vm.running, f"VM {vm.id} already running")
        volumes = {options: self.site.volume(vm.host, options) for key, options in vm.drives().items() if not key.startswith("unused")}
        seeds = [volume for options, volume in volumes.items() if option(options, "media") == "cdrom"]
        # With Proxmox's own cloud-init drive beside it, there is no telling which the guest reads.
        if len(seeds) == 1 and seeds[0].image:
            vm.files = vm.files or proxmox_guest.read_nocloud(seeds[0].image)
            address = proxmox_guest.address_of(option(vm.config["net0"], "virtio") or "", vm.files)
            serials = ((option(options, "serial"), volume) for options, volume in volumes.items())
            disks = [{"id": disk_id(volume), "bytes": volume.size, "serial": serial[:20]} for serial, volume in serials if serial]
            self.host("boot", name=vm.config["name"], address=address, userData=vm.files["user-data"], disks=disks)
        vm.running, vm.boots = True, vm.boots + 1

    def halt(self, vm: Vm) -> None:
        if vm.running:
            self.host("halt", name=vm.config["name"])
        vm.running = vm.paused = False

    def destroy(self, given: Given) -> str:
        require(not self.vm(given).config.get("protection"), f"can't remove VM {given['vmid']} - protection mode enabled")
        require(not self.vm(given).running, f"VM {given['vmid']} is running - destroy failed")

        def finish(vm: Vm) -> None:
            self.host("destroy", name=vm.config["name"])
            self.site.destroy(vm, given.get("destroy-unreferenced-disks") == "1")

        return self.change(given, "qmdestroy", finish)


def disk_id(volume: Volume) -> str:
    return f"pve-{volume.number}"


if __name__ == "__main__":
    serve(Proxmox)
