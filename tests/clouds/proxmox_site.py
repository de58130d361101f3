"""The hosts, storage and VMs of the Proxmox stand-in, and the rules by which Proxmox makes and destroys volumes."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from standin import Json

GI = 1 << 30
HOSTS = {"pve1": 30 * GI, "pve2": 20 * GI, "pve3": 10 * GI}
"""With their free memory."""
BRIDGES = {"pve1": ["vmbr0", "nodes", "storage"], "pve2": ["vmbr0", "nodes", "storage"], "pve3": ["vmbr0", "nodes"]}
STORAGES: dict[str, Json] = {
    "local": {"plugintype": "dir", "shared": 0, "content": "iso,vztmpl"},
    "local-lvm": {"plugintype": "lvmthin", "shared": 0, "content": "images"},
    "ceph": {"plugintype": "rbd", "shared": 1, "content": "images"},
    "nfs": {"plugintype": "nfs", "shared": 1, "content": "images,iso"},
}


class Refused(Exception):
    def __init__(self, words: str, status: int = 500, errors: Json | None = None) -> None:
        super().__init__(words)
        self.status, self.errors = status, errors


def require(condition: object, words: str) -> None:
    if not condition:
        raise Refused(words)


def option(options: str, name: str) -> str | None:
    return next((part.partition("=")[2] for part in options.split(",") if part.startswith(name + "=")), None)


def is_drive(key: str) -> bool:
    return bool(re.fullmatch(r"(virtio|scsi|sata|ide|unused)\d+", key))


@dataclass
class Volume:
    volid: str
    host: str | None
    """None on shared storage."""
    size: int
    number: int
    image: bytes = b""

    def owner(self) -> int | None:
        match = re.search(r"[:/](?:vm|base)-(\d+)-", self.volid)
        return int(match[1]) if match else None


@dataclass
class Vm:
    id: int
    host: str
    config: Json
    running: bool = False
    paused: bool = False
    boots: int = 0
    files: dict[str, str] = field(default_factory=dict)
    """What cloud-init has read."""

    def digest(self) -> str:
        return hashlib.sha1(json.dumps(self.config, sort_keys=True).encode()).hexdigest()

    def drives(self) -> dict[str, str]:
        return {key: options for key, options in self.config.items() if is_drive(key)}

    def check_lock(self) -> None:
        require("lock" not in self.config, f"VM is locked ({self.config.get('lock')})")


class Site:
    def __init__(self, on_free: Callable[[Volume], None]) -> None:
        self.numbers, self.on_free = itertools.count(1), on_free
        self.vms: dict[int, Vm] = {}
        self.volumes: list[Volume] = []
        nics = {"net0": "virtio=BC:24:11:00:00:AA,bridge=vmbr0,firewall=1,tag=20", "net1": "virtio=BC:24:11:00:00:AB,bridge=vmbr0"}
        rest = {"ide2": "ceph:vm-9000-cloudinit,media=cdrom", "boot": "order=ide2;scsi0;net0", "protection": 1, "tags": "golden"}
        self.add_template(9000, "pve1", "debian", "scsi0", "ceph", nics | rest | {"sockets": 2, "vcpus": 2})
        self.add_template(9001, "pve1", "local-debian", "virtio0", "local-lvm", nics)
        self.add_template(9002, "pve2", "local-debian", "virtio0", "local-lvm", nics)

    def add_template(self, vmid: int, host: str, name: str, key: str, storage: str, rest: Json) -> None:
        disk = self.allocate(host, storage, vmid, f"base-{vmid}-disk-0", 8 * GI)
        self.vms[vmid] = Vm(vmid, host, {"name": name, "template": 1, "memory": "2048", key: f"{disk.volid},size=8G"} | rest)

    def vm(self, host: str, vmid: str) -> Vm:
        vm = self.vms.get(int(vmid))
        if not vm or vm.host != host:
            raise Refused(f"Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist")
        return vm

    def seen_from(self, host: str) -> list[Volume]:
        return [volume for volume in self.volumes if volume.host in (None, host)]

    def volume(self, host: str, options: str) -> Volume:
        volid = options.split(",")[0]
        for volume in self.seen_from(host):
            if volume.volid == volid:
                return volume
        raise Refused(f"volume {volid} does not exist")

    def add(self, host: str, storage: str, content: str, name: str, size: int) -> Volume:
        require(content in STORAGES.get(storage, {}).get("content", ""), f"storage '{storage}' does not support '{content}' content")
        volume = Volume(f"{storage}:{name}", None if STORAGES[storage]["shared"] else host, size, next(self.numbers))
        require(all(other.volid != volume.volid for other in self.seen_from(host)), f"'{name}' already exists")
        self.volumes.append(volume)
        return volume

    def allocate(self, host: str, storage: str, vmid: int, name: str | None, size: int) -> Volume:
        has_files = storage == "nfs"
        name = name or f"vm-{vmid}-disk-{next(self.numbers)}" + (".qcow2" if has_files else "")
        require(re.match(f"(vm|base)-{vmid}-", name), f"illegal name '{name}' - should be 'vm-{vmid}-*'")
        require(name.endswith((".raw", ".qcow2")) or not has_files, f"unable to parse volume filename '{name}'")
        return self.add(host, storage, "images", f"{vmid}/{name}" if has_files else name, size)

    def free(self, volume: Volume) -> None:
        self.volumes.remove(volume)
        self.on_free(volume)

    def copy(self, template: Vm, vmid: int, storage: str | None) -> Json:
        config = {key: value for key, value in template.config.items() if key != "template"}
        for key, options in template.drives().items():
            target = storage or options.partition(":")[0]
            if "cloudinit" in options:
                name = f"vm-{vmid}-cloudinit" + (".qcow2" if target == "nfs" else "")
                config[key] = self.allocate(template.host, target, vmid, name, 4 << 20).volid + ",media=cdrom"
            else:
                config[key] = self.allocate(template.host, target, vmid, None, 8 * GI).volid + ",size=8G"
        return config | {key: re.sub("=[0-9A-F:]{17}", f"={self.mac()}", config[key]) for key in config if key.startswith("net")}

    def mac(self) -> str:
        return "BC:24:11:" + next(self.numbers).to_bytes(3).hex(":").upper()

    def unset(self, vm: Vm, key: str) -> None:
        options = vm.config.pop(key, None)
        if not options or not is_drive(key) or (volume := self.volume(vm.host, options)).owner() != vm.id:
            return
        if key.startswith("unused") or "cloudinit" in options:
            self.free(volume)
        else:
            vm.config[next(f"unused{n}" for n in range(256) if f"unused{n}" not in vm.config)] = volume.volid

    def set(self, vm: Vm, key: str, value: str) -> None:
        """As Proxmox does, it attaches a volume that another VM has."""
        if is_drive(key):
            volid, _, rest = value.partition(",")
            storage, _, name = volid.partition(":")
            volume = self.allocate(vm.host, storage, vm.id, None, int(name) * GI) if name.isdigit() else self.volume(vm.host, volid)
            self.unset(vm, key)
            value = ",".join(filter(None, [volume.volid, rest, f"size={volume.size >> 10}K"]))
        elif key.startswith("net"):
            value = re.sub("^virtio(,|$)", rf"virtio={self.mac()}\1", value)
        vm.config[key] = int(value) if key in ("cores", "sockets", "onboot", "protection") else value

    def destroy(self, vm: Vm, unreferenced: bool) -> None:
        named = [options.split(",")[0] for options in vm.drives().values()]
        for volume in self.seen_from(vm.host):
            if volume.owner() == vm.id and (unreferenced or volume.volid in named):
                self.free(volume)
        del self.vms[vm.id]
