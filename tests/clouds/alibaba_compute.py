"""The ECS of the Alibaba Cloud stand-in: stock, images, instances, disks and deployment sets."""

import base64
import json
from ipaddress import IPv4Network

from alibaba_gateway import ECS, action, matching, one, page, page_by_token, require
from alibaba_network import ZONES, Network
from standin import Json

STOCK = {
    "ecs.g9i.xlarge": ("Available", "WithStock"),
    "ecs.g8i.xlarge": ("Available", "WithStock"),
    "ecs.g7.xlarge": ("Available", "WithStock"),
    "ecs.g6.xlarge": ("Available", "ClosedWithStock"),
    "ecs.g5.xlarge": ("SoldOut", "ClosedWithoutStock"),
}
CATEGORIES = ("cloud_auto", "cloud_essd")
IMAGES = {"m-debian12": "debian-12", "m-debian": "debian", "m-twice1": "twice", "m-twice2": "twice"}


class Compute(Network):
    def __init__(self, hypervisor: str | None) -> None:
        super().__init__(hypervisor)
        self.instances: dict[str, Json] = {}
        self.disks: dict[str, Json] = {}
        self.sets: dict[str, Json] = {}
        self.reboots = 0

    def addresses_in(self, vswitch: str) -> list[str]:
        return [address for own in self.instances.values() for where, address in own["_nics"] if where == vswitch]

    def stock(self, zone: str, flavor: str) -> tuple[str, str] | None:
        is_sold_out = zone == "d" or flavor in self.switches.get("soldOut", [])
        return ("SoldOut", "WithoutStock") if flavor in STOCK and is_sold_out else STOCK.get(flavor)

    def can_start(self, zone: str, flavor: str) -> bool:
        state = self.stock(zone, flavor)
        return state is not None and state[0] == "Available" and flavor not in self.switches.get("sellsOut", [])

    @action(ECS, "DescribeZones")
    def describe_zones(self, _: Json) -> Json:
        return {"Zones": {"Zone": [{"ZoneId": zone} for zone in ZONES]}}

    @action(ECS, "DescribeAvailableResource")
    def describe_stock(self, query: Json) -> Json:
        kind, zones = query["DestinationResource"], []
        for zone in [query["ZoneId"]] if "ZoneId" in query else ZONES:
            if kind == "DataDisk":
                require(query.get("ResourceType") == "disk", "Invalid.Param")
                offers = [{"Value": category, "Status": "Available"} for category in CATEGORIES]
            else:
                states = {name: self.stock(zone, name) for name in STOCK if query.get("InstanceType", name) == name}
                offers = [{"Value": name, "Status": own[0], "StatusCategory": own[1]} for name, own in states.items() if own]
            if offers:
                resource = {"Type": kind, "SupportedResources": {"SupportedResource": offers}}
                zones.append({"ZoneId": zone, "AvailableResources": {"AvailableResource": [resource]}})
        return {"AvailableZones": {"AvailableZone": zones}} if zones else {}

    @action(ECS, "DescribeImages")
    def describe_images(self, query: Json) -> Json:
        like = {i: {"ImageId": i, "ImageName": name} for i, name in IMAGES.items() if query.get("ImageName", "") in name}
        return page("Images/Image", matching(like, query, "ImageId"), query)

    @action(ECS, "DescribeNetworkInterfaces")
    def describe_interfaces(self, query: Json) -> Json:
        interfaces = [{"PrivateIpAddress": address} for address in self.addresses_in(query["VSwitchId"])]
        return page_by_token("NetworkInterfaceSets/NetworkInterfaceSet", interfaces, query)

    @action(ECS, "DescribeDeploymentSets")
    def describe_sets(self, query: Json) -> Json:
        return page("DeploymentSets/DeploymentSet", list(self.sets.values()), query)

    @action(ECS, "CreateDeploymentSet")
    def create_set(self, query: Json) -> Json:
        identifier = self.new_id("ds-")
        self.sets[identifier] = {"DeploymentSetId": identifier, "DeploymentSetName": query["DeploymentSetName"]}
        return {"DeploymentSetId": identifier}

    @action(ECS, "DeleteDeploymentSet")
    def delete_set(self, query: Json) -> Json:
        used = [own["_order"].get("DeploymentSetId") for own in self.instances.values()]
        require(query["DeploymentSetId"] not in used, "DependencyViolation.NotEmpty")
        self.sets.pop(query["DeploymentSetId"], None)
        return {}

    def add_instance(self, name: str, cards: list[Json], tags: list[Json]) -> Json:
        nics: list[tuple[str, str]] = []
        for card in cards:
            vswitch = self.settled(card)
            taken = self.addresses_in(card["VSwitchId"]) + [address for _, address in nics]
            free = (str(host) for host in IPv4Network(vswitch["CidrBlock"]).hosts() if str(host) not in taken)
            nics.append((card["VSwitchId"], card.get("PrimaryIpAddress") or next(free)))
            require(nics[-1][1] not in taken, "InvalidPrivateIpAddress.Duplicated")
        identifier = self.new_id("i-")
        self.instances[identifier] = {
            "InstanceId": identifier,
            "InstanceName": name,
            "Status": "Running",
            "ZoneId": self.vswitches[nics[0][0]]["ZoneId"],
            "VpcAttributes": {"VSwitchId": nics[0][0], "PrivateIpAddress": {"IpAddress": [nics[0][1]]}},
            "Tags": {"Tag": [{"TagKey": tag["Key"], "TagValue": tag["Value"]} for tag in tags]},
            "PublicIpAddress": {"IpAddress": []},
            "EipAddress": {"IpAddress": ""},
            "_systemDisk": {"Encrypted": False, "KMSKeyId": ""},
            "_nics": nics,
            "_order": {},
        }
        return self.instances[identifier]

    def instance(self, query: Json, *states: str) -> Json:
        instance = one(self.instances, query["InstanceId"], "InvalidInstanceId.NotFound")
        require(instance["Status"] in states, "IncorrectInstanceStatus")
        return instance

    def disks_of(self, instance: Json) -> list[Json]:
        return matching(self.disks, instance, "InstanceId")

    @staticmethod
    def guest_disk(disk: Json) -> Json:
        return {"id": disk["DiskId"], "bytes": disk["Size"] << 30, "serial": disk["SerialNumber"]}

    def boot(self, instance: Json) -> None:
        if instance.get("_failures"):
            instance.update(Status="Stopped", _failures=instance["_failures"] - 1)
            return
        disks = [self.guest_disk(disk) for disk in self.disks_of(instance) if disk["Status"] == "In_use"]
        text = base64.b64decode(instance["_order"]["UserData"]).decode()
        self.host("boot", name=instance["InstanceName"], address=instance["_nics"][0][1], userData=text, disks=disks)
        instance["Status"] = "Running"

    @action(ECS, "DescribeInstances")
    def describe_instances(self, query: Json) -> Json:
        tags = [{"TagKey": tag["Key"], "TagValue": tag["Value"]} for tag in query.get("Tag", [])]
        listed = [own for own in matching(self.instances, query, "InstanceName") if not own.get("_unlisted")]
        listed = [own for own in listed if all(tag in own["Tags"]["Tag"] for tag in tags)]
        if "InstanceIds" in query:
            listed = [own for own in listed if own["InstanceId"] in json.loads(query["InstanceIds"])]
        return page_by_token("Instances/Instance", listed, query)

    @action(ECS, "RunInstances")
    def run_instances(self, query: Json) -> Json:
        require(("NetworkInterface" in query) != ("VSwitchId" in query), "InvalidParameter.Conflict")
        cards = query.get("NetworkInterface") or [query | {"PrimaryIpAddress": query.get("PrivateIpAddress")}]
        require(all(card.get("SecurityGroupIds") == ["sg-prod"] for card in cards), "InvalidSecurityGroupId.NotFound")
        require(all(self.settled(card)["ZoneId"] == query["ZoneId"] for card in cards), "InvalidParameter.Mismatch")
        require(query["ImageId"] in IMAGES, "InvalidImageId.NotFound")
        require(self.can_start(query["ZoneId"], query["InstanceType"]), "OperationDenied.NoStock")
        instance = self.add_instance(query["InstanceName"], cards, query["Tag"])
        instance.update(Status="Pending", _order=query, _unlisted=True, _failures=2 * self.spend("failTasks"))
        for order in query.get("DataDisk", []):
            disk = self.add_disk(order | {"ZoneId": query["ZoneId"]})
            disk.update(Status="In_use", InstanceId=instance["InstanceId"])
            disk["DeleteWithInstance"] = order.get("DeleteWithInstance") != "false"
        lag = self.switches.get("lag", 2)
        self.later(lambda: instance.pop("_unlisted"), lag)
        self.later(lambda: self.boot(instance), lag + 3)
        return {"InstanceIdSets": {"InstanceIdSet": [instance["InstanceId"]]}}

    @action(ECS, "StartInstance")
    def start_instance(self, query: Json) -> Json:
        instance = self.instance(query, "Stopped")
        instance["Status"] = "Starting"
        self.later(lambda: self.boot(instance))
        return {}

    @action(ECS, "StopInstance")
    def stop_instance(self, query: Json) -> Json:
        is_forced = query.get("ForceStop") == "true"
        instance = self.instance(query, "Running", *["Stopping"] * is_forced)
        instance["Status"] = "Stopping"
        if is_forced or not self.switches.get("ignoreShutdown"):
            self.host("halt", name=instance["InstanceName"])
            self.change(instance, "Stopping", "Stopped")
        return {}

    @action(ECS, "RebootInstance")
    def reboot_instance(self, query: Json) -> Json:
        instance = self.instance(query, "Running")
        instance["Status"] = "Starting"
        self.reboots += 1
        self.host("halt", name=instance["InstanceName"])
        self.later(lambda: self.boot(instance))
        return {}

    @action(ECS, "DeleteInstance")
    def delete_instance(self, query: Json) -> Json:
        instance = self.instance(query, "Stopped", *["Running"] * (query.get("Force") == "true"))
        if instance["_order"]:
            self.host("destroy", name=instance["InstanceName"])
        for disk in self.disks_of(instance):
            disk.update(Status="Available", InstanceId="")
            if disk["DeleteWithInstance"]:
                self.delete_disk(disk)
        self.later(lambda: self.instances.pop(query["InstanceId"], None))
        return {}

    def add_disk(self, order: Json) -> Json:
        identifier = self.new_id("d-")
        disk = {"DiskId": identifier, "DiskName": order["DiskName"], "ZoneId": order["ZoneId"], "InstanceId": ""}
        disk |= {"Size": int(order["Size"]), "SerialNumber": identifier[2:], "DeleteWithInstance": False}
        self.disks[identifier] = disk | {"Encrypted": order.get("Encrypted") == "true"}
        return self.disks[identifier]

    def disk(self, query: Json, state: str) -> Json:
        disk = one(self.disks, query["DiskId"], "InvalidDiskId.NotFound")
        require(disk["Status"] == state, "IncorrectDiskStatus")
        return disk

    @action(ECS, "DescribeDisks")
    def describe_disks(self, query: Json) -> Json:
        if query.get("DiskType") == "system":
            instance = one(self.instances, query["InstanceId"], "InvalidInstanceId.NotFound")
            disk = {"DiskId": f"d-of-{query['InstanceId']}", "Status": "In_use", "ZoneId": instance["ZoneId"], "Size": 40}
            return page_by_token("Disks/Disk", [disk | instance["_systemDisk"]], query)
        return page_by_token("Disks/Disk", matching(self.disks, query, "InstanceId", "DiskName"), query)

    @action(ECS, "CreateDisk")
    def create_disk(self, query: Json) -> Json:
        disk = self.add_disk(query)
        self.change(disk, "Creating", requests=3)
        return {"DiskId": disk["DiskId"]}

    @action(ECS, "AttachDisk")
    def attach_disk(self, query: Json) -> Json:
        disk, instance = self.disk(query, "Available"), self.instance(query, "Running", "Stopped")
        require(disk["ZoneId"] == instance["ZoneId"], "ResourcesNotInSameZone")
        disk.update(InstanceId=query["InstanceId"], DeleteWithInstance=query.get("DeleteWithInstance") == "true")
        if instance["Status"] == "Running":
            self.host("attach", name=instance["InstanceName"], disk=self.guest_disk(disk))
        self.change(disk, "Attaching", "In_use")
        return {}

    @action(ECS, "DetachDisk")
    def detach_disk(self, query: Json) -> Json:
        disk = self.disk(query, "In_use")
        require(disk["InstanceId"] == self.instance(query, "Running", "Stopped")["InstanceId"], "DependencyViolation")
        self.change(disk, "Detaching")
        self.later(lambda: disk.update(InstanceId=""))
        return {}

    @action(ECS, "DeleteDisk")
    def delete_disk(self, query: Json) -> Json:
        self.host("drop-disk", id=self.disk(query, "Available")["DiskId"])
        del self.disks[query["DiskId"]]
        return {}
