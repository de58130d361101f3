"""A stand-in for Huawei Cloud Stack. It is every service at once: give its URL as `endpoints` ecs, evs, ims and vpc.

accessKey is stand-in-access-key, secretKey stand-in-secret-key and projectID stand-in-project; region and domain are free.

    VPC             prod (10.64.0.0/10), and others
    its subnets     nodes (10.77.0.0/24), storage (10.78.0.0/24), spare-0 to spare-4 (10.79.N.0/24), two named twice
    security group  prod, and two named twice
    image           debian (needs 1Gi), wide (needs 40Gi), and two named twice
    flavours        small; large, which is sold out in b; retired; local, which boots from a local disk
    zones           a, b, and c, which is unavailable
    volume types    SSD, SATA
    key pair        ops

Switches that count down: throttle, failTasks (jobs), failVolumes, loseAnswers, and holdOrders, by which an order for a
server shows nowhere until the next is placed. Others: ignoreShutdown, bus, extendCidrs, balancerFields, and record,
which keeps each request. Beside what standin.py asks for, the state has `things`, `ids`, `reboots` and `requests`.
"""

import base64
from collections.abc import Callable

from hcs_gateway import page, require, route
from hcs_network import Network
from standin import Json, serve

ZONES = {"a": True, "b": True, "c": False}
TYPES = ("SSD", "SATA")
TASK = "OS-EXT-STS:task_state"


class Hcs(Network):
    """Huawei Cloud Stack, as far as Slipway uses it."""

    def __init__(self, hypervisor: str | None) -> None:
        super().__init__(hypervisor)
        self.held: list[Callable[[], None]] = []
        self.reboots = 0
        for index in range(4):
            other = self.add("vpc", {"name": f"prod-{index}", "cidr": "10.0.0.0/8"})
            self.add_subnet({"name": "nodes", "cidr": "10.77.0.0/24", "vpc_id": other["id"], "status": "ACTIVE"})
            self.add("security group", {"name": f"prod-{index}"})
            self.add("image", {"name": f"debian-{index}", "status": "active"})
            self.add("flavor", {"name": f"small-{index}"})
        vpc = self.add("vpc", {"name": "prod", "cidr": "10.64.0.0/10"})
        ranges = [(f"spare-{index}", f"79.{index}") for index in range(5)]
        for name, part in [*ranges, ("twice", "80.0"), ("twice", "80.1"), ("storage", "78.0"), ("nodes", "77.0")]:
            dns = {"primary_dns": "10.77.0.10", "secondary_dns": "", "dnsList": ["10.77.0.10"]}
            self.add_subnet({"name": name, "cidr": f"10.{part}.0/24", "vpc_id": vpc["id"], "status": "ACTIVE"} | dns)
        for name in ("twice", "twice", "prod"):
            self.add("security group", {"name": name})
        for name, size in (("twice", 1), ("twice", 1), ("wide", 40), ("debian", 1)):
            self.add("image", {"name": name, "status": "active", "min_disk": size})
        flavors: Json = {
            "small": {},
            "large": {"cond:operation:status": "abandon", "cond:operation:az": "a(normal), b(sellout)"},
            "retired": {"cond:operation:status": "abandon"},
            "local": {"huawei:extBootType": "LocalDisk"},
        }
        for name, specs in flavors.items():
            self.add("flavor", {"name": name, "vcpus": "2", "ram": 4096, "os_extra_specs": specs})

    def state(self) -> Json:
        made = [(kind, thing) for kind in list(self.things) for thing in self.all(kind, made=True)]
        return {
            "vms": [server["name"] for server in self.all("server")],
            "disks": [volume["name"] for volume in self.all("volume")],
            "others": [f"{kind} {thing['name']}" for kind, thing in made],
            "things": {kind: self.all(kind) for kind in list(self.things)},
            "ids": self.ids,
            "reboots": self.reboots,
            "requests": self.requests,
        }

    def job(self, work: Callable[[], object], undo: Callable[[], object]) -> Json:
        job = self.add("job", {"status": "RUNNING"})
        fails = self.spend("failTasks")

        def end() -> None:
            (undo if fails else work)()
            job["status"] = "FAIL" if fails else "SUCCESS"
            if fails:
                job["entities"] = {"sub_jobs": [{"error_code": "StandIn.0001", "fail_reason": "No valid host"}]}

        self.later(end)
        return {"job_id": job["id"]}

    @route("GET /v1/PROJECT/jobs/*")
    def show_job(self, _: Json, identifier: str) -> Json:
        return self.one("job", identifier, 503)

    @route("GET /v2/cloudimages")
    def images(self, query: Json) -> Json:
        return page("images", self.all("image"), query, "status")

    @route("GET /v1/PROJECT/cloudservers/flavors")
    def flavors(self, query: Json) -> Json:
        return page("flavors", self.all("flavor"), query)

    @route("GET /v2/PROJECT/types")
    def types(self, _: Json) -> Json:
        return {"volume_types": [{"id": f"type-{name}", "name": name} for name in TYPES]}

    @route("GET /v2.1/PROJECT/os-availability-zone")
    def zones(self, _: Json) -> Json:
        return {"availabilityZoneInfo": [{"zoneName": z, "zoneState": {"available": up}} for z, up in ZONES.items()]}

    @route("GET /v1/PROJECT/cloudservers/os-server-groups")
    def groups(self, _: Json) -> Json:
        """This list has no pages, and ignores a marker."""
        return {"server_groups": self.all("server group")}

    @route("POST /v1/PROJECT/cloudservers/os-server-groups")
    def create_group(self, body: Json) -> Json:
        require(body["server_group"]["policies"] in (["anti-affinity"], ["soft-anti-affinity"]), "unknown policy")
        return {"server_group": self.add("server group", body["server_group"] | {"made": True})}

    @route("DELETE /v1/PROJECT/cloudservers/os-server-groups/*")
    def delete_group(self, _: Json, identifier: str) -> None:
        self.drop("server group", self.one("server group", identifier)["id"])

    @route("GET /v1/PROJECT/cloudservers/detail")
    def servers(self, query: Json) -> Json:
        return page("servers", self.all("server"), query)

    @route("POST /v1.1/PROJECT/cloudservers")
    def create_server(self, body: Json) -> Json:
        asked = body["server"]
        for kind, field in (("image", "imageRef"), ("flavor", "flavorRef"), ("vpc", "vpcid")):
            self.one(kind, asked[field], 400)
        self.one("security group", asked["security_groups"][0]["id"], 400)
        if "os:scheduler_hints" in asked:
            self.one("server group", asked["os:scheduler_hints"]["group"], 400)
        require(ZONES.get(asked["availability_zone"]), "the zone is not available")
        require(asked["root_volume"]["volumetype"] in TYPES, "the volume type does not exist")
        require(asked.get("key_name", "ops") == "ops", f"the key pair does not exist: {body}")
        for nic in asked["nics"]:
            require(self.one("subnet", nic["subnet_id"], 400)["vpc_id"] == asked["vpcid"], "the subnet is elsewhere")
            self.free_address(nic["subnet_id"], nic.get("ip_address"))
        if self.spend("holdOrders"):
            self.held.append(lambda: self.later(self.build(asked)[0]))
            return {"job_id": "held"}
        while self.held:
            self.held.pop()()
        return self.job(*self.build(asked))

    def build(self, asked: Json) -> tuple[Callable[[], None], Callable[[], None]]:
        addresses = [self.free_address(nic["subnet_id"], nic.get("ip_address")) for nic in asked["nics"]]
        server = self.add("server", asked | {"status": "BUILD", TASK: "spawning"})
        for nic, address in zip(asked["nics"], addresses, strict=True):
            self.plug(server, "compute:nova", nic["subnet_id"], address)
        # The API does not promise the order of the NICs.
        listed = [{"addr": address, "version": "4", "OS-EXT-IPS:type": "fixed"} for address in reversed(addresses)]
        prefix = self.one("subnet", asked["nics"][0]["subnet_id"])["cidr"].partition("/")[2]
        server |= {"addresses": {asked["vpcid"]: listed}, "first": f"{addresses[0]}/{prefix}"}
        server["OS-EXT-AZ:availability_zone"] = asked["availability_zone"]

        def finish() -> None:
            server.update({"status": "SHUTOFF", TASK: None})
            if asked.get("power_on", True):
                self.power(server, "ACTIVE")

        return finish, lambda: server.update({"status": "ERROR", TASK: None})

    def volumes_of(self, server: Json) -> list[Json]:
        return self.all("volume", attachments=[{"server_id": server["id"]}])

    @staticmethod
    def guest_disk(volume: Json) -> Json:
        return {"id": volume["id"], "bytes": volume["size"] << 30, "serial": volume["id"][:20]}

    def power(self, server: Json, status: str) -> None:
        if (server["status"], status) == ("SHUTOFF", "ACTIVE"):
            disks, text = [self.guest_disk(v) for v in self.volumes_of(server)], base64.b64decode(server["user_data"])
            self.host("boot", name=server["name"], address=server["first"], userData=text.decode(), disks=disks)
            server["disksAtBoot"] = len(disks)
        elif (server["status"], status) == ("ACTIVE", "SHUTOFF"):
            self.host("halt", name=server["name"])
        server.update({"status": status, TASK: None})

    @route("POST /v1/PROJECT/cloudservers/action")
    def act(self, body: Json) -> Json:
        ((action, asked),) = body.items()
        server, is_hard = self.one("server", asked["servers"][0]["id"]), asked.get("type") == "HARD"
        if action == "reboot":
            return self.reboot(server, asked["type"])
        moves = {"os-start": ("SHUTOFF", "powering-on", "ACTIVE"), "os-stop": ("ACTIVE", "powering-off", "SHUTOFF")}
        before, task, after = moves[action]
        is_free = server[TASK] is None or (is_hard and server[TASK] == task)
        require(server["status"] == before and is_free, f"cannot {action} in this state", 409)
        server[TASK] = task
        if action == "os-stop" and not is_hard and self.switches.get("ignoreShutdown"):
            return {"job_id": self.add("job", {"status": "RUNNING"})["id"]}
        return self.job(lambda: self.power(server, after), lambda: server.update({TASK: None}))

    def reboot(self, server: Json, kind: str) -> Json:
        require(kind in ("SOFT", "HARD"), "unknown type")
        require(server["status"] == "ACTIVE" and not server[TASK], "cannot reboot in this state", 409)
        server[TASK] = "rebooting"
        self.reboots += 1

        def finish() -> None:
            self.power(server, "SHUTOFF")
            self.power(server, "ACTIVE")

        return self.job(finish, lambda: server.update({TASK: None}))

    @route("POST /v1/PROJECT/cloudservers/delete")
    def delete_server(self, body: Json) -> Json:
        server = self.one("server", body["servers"][0]["id"])
        require(server["status"] in ("SHUTOFF", "ERROR") and not server[TASK], "the server is not stopped", 409)
        server[TASK] = "deleting"

        def finish() -> None:
            self.host("destroy", name=server["name"])
            for volume in self.volumes_of(server):
                volume.update(status="available", attachments=[])
                if body.get("delete_volume"):
                    self.drop_volume(volume)
            self.drop("server", server["id"])

        return self.job(finish, lambda: server.update({TASK: None}))

    @route("GET /v1/PROJECT/cloudservers/*/block_device")
    def block_devices(self, _: Json, identifier: str) -> Json:
        ids = ["system", *(volume["id"] for volume in self.volumes_of(self.one("server", identifier)))]
        return {"volumeAttachments": [{"volumeId": one, "bus": self.switches.get("bus", "virtio")} for one in ids]}

    @route("POST /v1/PROJECT/cloudservers/*/attachvolume")
    def attach(self, body: Json, identifier: str) -> Json:
        server, volume = self.one("server", identifier), self.one("volume", body["volumeAttachment"]["volumeId"], 400)
        require(server["status"] in ("ACTIVE", "SHUTOFF") and volume["status"] == "available", "cannot attach now")
        require(server["availability_zone"] == volume["availability_zone"], "the volume is in another zone")
        volume["status"] = "attaching"

        def finish() -> None:
            volume.update(status="in-use", attachments=[{"server_id": identifier}])
            if server["status"] == "ACTIVE":
                self.host("attach", name=server["name"], disk=self.guest_disk(volume))

        return self.job(finish, lambda: volume.update(status="available"))

    @route("DELETE /v1/PROJECT/cloudservers/*/detachvolume/*")
    def detach(self, _: Json, server: str, identifier: str) -> Json:
        volume = self.one("volume", identifier)
        require(volume in self.volumes_of(self.one("server", server)) and volume["status"] == "in-use", "not attached")
        volume["status"] = "detaching"
        return self.job(lambda: volume.update(status="available", attachments=[]), lambda: volume.update(status="in-use"))

    @route("GET /v2/PROJECT/volumes/detail")
    def volumes(self, query: Json) -> Json:
        return page("volumes", self.all("volume"), query)

    @route("POST /v2/PROJECT/volumes")
    def create_volume(self, body: Json) -> Json:
        asked = body["volume"]
        require(asked["volume_type"] in TYPES, "the volume type does not exist", 404)
        require(ZONES.get(asked["availability_zone"]) and 10 <= asked["size"] <= 32768, "the zone or size is invalid")
        volume = self.add("volume", asked | {"status": "creating", "attachments": []})
        outcome = "error" if self.spend("failVolumes") else "available"
        self.later(lambda: volume.update(status=outcome))
        return {"volume": volume}

    def drop_volume(self, volume: Json) -> None:
        self.host("drop-disk", id=volume["id"])
        self.drop("volume", volume["id"])

    @route("DELETE /v2/PROJECT/volumes/*")
    def delete_volume(self, _: Json, identifier: str) -> None:
        volume = self.one("volume", identifier)
        require(volume["status"] in ("available", "error"), "the volume is not available")
        volume["status"] = "deleting"
        self.later(lambda: self.drop_volume(volume))


if __name__ == "__main__":
    serve(Hcs)
