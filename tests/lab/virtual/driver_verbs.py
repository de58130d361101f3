"""The verbs of the `exec` driver that concern machines, and the switches by which a test makes them misbehave."""

import re
import threading
import time
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

from . import Json, Refusal, user_data
from .disks import Order
from .host import Host, Plan
from .network import Subnet, require_zone
from .site import Site
from .zone_verbs import FLAVORS, IN_STOCK, ZoneVerbs, stock_of

STOP_SECONDS = 3


def size_in_bytes(size: str) -> int:
    parts = re.fullmatch(r"(\d+)([BKMGTP])(i?)", size)
    if parts is None:
        raise Refusal(f"{size!r} is not a size")
    return int(int(parts[1]) * (1024 if parts[3] else 1000) ** "BKMGTP".index(parts[2]))


def orders(machine: Json) -> list[Order]:
    def order(name: str, disk: Json, persistent: bool) -> Order:
        return Order(name, size_in_bytes(disk["size"]), mount_path=disk["mountPath"], persistent=persistent)

    own = [order(f"{machine['name']}-{n}", disk, False) for n, disk in enumerate(machine["template"].get("disks", []))]
    return own + [order(disk["name"], disk, True) for disk in machine["slot"].get("persistentDisks", [])]


class DriverVerbs:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.misplace: dict[str, str] = {}
        self.create_seconds = 0.0

    def verbs(self) -> dict[str, Callable[[Json], Any]]:
        zones = ZoneVerbs(self.site)
        return {
            "find": self.find,
            "create": self.create,
            "stop": self.stop,
            "start": self.start,
            "reboot": self.reboot,
            "inventory": self.inventory,
            "detach": self.detach,
            "delete": self.delete,
            "delete-disks": self.delete_disks,
            "balance": self.balance,
            "clear": self.clear,
            "vpc": zones.vpc,
            "stock": zones.stock,
            "open-zone": zones.open_zone,
            "close-zone": zones.close_zone,
        }

    def set_switches(self, switches: Json) -> None:
        if unknown := switches.keys() - {"misplace", "createSeconds"}:
            raise Refusal(f"there is no switch {', '.join(sorted(unknown))}")
        self.misplace = dict(switches.get("misplace", self.misplace) or {})
        self.create_seconds = float(switches.get("createSeconds", self.create_seconds))

    def host(self, request: Json) -> Host | None:
        return self.site.hosts.get(request["machine"]["name"])

    def existing_host(self, request: Json) -> Host:
        host = self.host(request)
        if host is None:
            raise Refusal(f"there is no VM {request['machine']['name']}")
        return host

    def stopped_host(self, request: Json) -> Host | None:
        host = self.host(request)
        if host and (power := host.power()) != "stopped":
            raise Refusal(f"{host.plan.name} is {power}, not stopped")
        return host

    def find(self, request: Json) -> Json | None:
        with self.site.lock:
            host = self.host(request)
            if host is None:
                return None
            return {
                "providerID": f"lab://{host.plan.name}",
                "power": host.power(),
                "zone": host.plan.subnet.zone,
                "address": str(host.plan.address.ip),
                "attached": [disk.order.mount_path for disk in host.disks if disk.order.persistent],
                "disks": {disk.order.mount_path: {"path": disk.link} for disk in host.disks},
            }

    def subnet(self, machine: Json, nic: Json) -> Subnet:
        network, zone = self.site.network, machine.get("zone")
        if nic.get("address"):
            subnet = network.holding(IPv4Address(nic["address"]))
        elif machine.get("subnet"):
            subnet = network.holding(IPv4Network(machine["subnet"])[1])
        else:
            subnet = network.first_in(zone or "a")
        if zone not in (None, subnet.zone):
            raise Refusal(f"{subnet.range} is in zone {subnet.zone}, not {zone}")
        return subnet

    def plan(self, request: Json) -> Plan:
        machine = request["machine"]
        nics, flavors = machine["slot"].get("nics") or [{}], machine["template"].get("flavors")
        if len(nics) > 2:
            raise Refusal("a lab host has at most two NICs")
        if flavors and IN_STOCK not in map(stock_of, flavors):
            raise Refusal(", ".join(f"{flavor} is {stock_of(flavor)}" for flavor in flavors))
        if machine.get("zone"):
            require_zone(machine["zone"])
        if elsewhere := self.misplace.get(machine.get("zone")):
            nic, subnet = {}, self.site.network.first_in(elsewhere)
        else:
            nic, subnet = nics[0], self.subnet(machine, nics[0])

        ip = nic.get("address") or self.site.free_address(subnet)
        address = IPv4Interface((ip, nic.get("prefixLength") or subnet.range.prefixlen))
        gateway = IPv4Address(nic.get("gateway") or subnet.gateway)
        # The template's setting `userData: ignition` is how a test tries the other kind.
        kind = machine["template"].get("settings", {}).get("userData", "cloudConfig")
        first_boot = user_data.read(request["userData"][kind])
        plan = Plan(machine["name"], machine["slot"]["hostname"], first_boot, subnet, address, gateway)
        plan.pod_ranges = [IPv4Network(pods) for pods in machine.get("podRanges", [])]
        plan.has_second_nic = len(nics) == 2
        if plan.has_second_nic and nics[1].get("address"):
            plan.second_address = IPv4Interface((nics[1]["address"], nics[1].get("prefixLength") or 24))
        return plan

    def create(self, request: Json) -> None:
        disks = orders(request["machine"])
        with self.site.lock:
            known = self.host(request)
            host = known or self.site.add(self.plan(request), disks)
            self.site.attach(host, disks)
            host.changes += 1
        with self.site.changing(host):
            if self.host(request) is not host:
                raise Refusal(f"{host.plan.name} was being deleted")
            host.power_on()
            host.lab("await")
        if not known:
            time.sleep(self.create_seconds)

    def stop(self, request: Json) -> None:
        def shut_down(host: Host) -> None:
            with self.site.changing(host):
                if host.root():
                    time.sleep(STOP_SECONDS)
                host.power_off()

        with self.site.lock:
            host = self.host(request)
            if host and host.power() != "stopped":
                host.changes += 1
                threading.Thread(target=shut_down, args=(host,), daemon=True).start()

    def start(self, request: Json) -> None:
        """The first boot has removed its own script, so it does not run again."""
        with self.site.lock:
            host = self.existing_host(request)
            host.changes += 1
        with self.site.changing(host):
            if self.host(request) is not host:
                raise Refusal(f"{host.plan.name} was being deleted")
            if not host.root():
                # After `lab stop`, nobody has waited for its disks to be unmounted.
                host.power_off()
                host.power_on()

    def reboot(self, request: Json) -> None:
        def restart(host: Host) -> None:
            with self.site.changing(host):
                # A stop may have had its turn first.
                if host.root():
                    host.power_off()
                    host.power_on()

        with self.site.lock:
            host = self.existing_host(request)
            if (power := host.power()) != "running":
                raise Refusal(f"{host.plan.name} is {power}, not running")
            host.changes += 1
            threading.Thread(target=restart, args=(host,), daemon=True).start()

    def inventory(self, _: Json) -> Json:
        """Any name passes for an image, a network or a storage, so those are not listed."""
        return {"flavors": [{"name": name, "about": state} for name, state in FLAVORS.items()]}

    def detach(self, request: Json) -> None:
        with self.site.lock:
            if host := self.stopped_host(request):
                host.disks = [disk for disk in host.disks if not disk.order.persistent]
                host.show_disks()

    def delete(self, request: Json) -> None:
        with self.site.lock:
            host = self.stopped_host(request)
            if host is None:
                return
            if held := [disk.order.id for disk in host.disks if disk.order.persistent]:
                raise Refusal(f"{host.plan.name} still has the persistent disk {', '.join(held)}")
            host.changes += 1
        with self.site.changing(host):
            host.erase()
            with self.site.lock:
                self.site.forget(host)
                for disk in host.disks:
                    self.site.drop_disk(disk.order.id)

    def delete_disks(self, request: Json) -> None:
        names = [order.id for order in orders(request["machine"]) if order.persistent]
        with self.site.lock:
            for name in names:
                self.site.require_loose(name)
            for name in names:
                self.site.drop_disk(name)

    def balance(self, request: Json) -> None:
        if address := request.get("settings", {}).get("balancer"):
            with self.site.lock:
                self.site.balance(IPv4Address(address), request["port"], request["backends"], request["owner"])

    def clear(self, request: Json) -> None:
        with self.site.lock:
            for address, balancer in list(self.site.balancers.items()):
                if balancer.owner == request["owner"]:
                    self.site.drop_balancer(address)
