"""A stand-in for Alibaba Cloud. It is every product at once: give its URL as `endpoints` ecs, vpc and cs.

accessKeyID is stand-in-key-id, accessKeySecret stand-in-secret, and region region-1.

    VPC             vpc-prod (10.64.0.0/10, 192.168.0.0/16)
    zones           a, b, c, and d, where all is sold out
    vSwitches       vsw-spare-0 to vsw-spare-54 (c, 10.79.N.0/24), vsw-nodes-a (10.77.0.0/24), vsw-pods-a (10.78.0.0/20)
    route tables    vtb-system, which all use; vtb-custom; vtb-isolated, which has no default route
    NAT gateway     ngw-prod; zone a leaves by 203.0.113.10, and zone c by 203.0.113.11
    security group  sg-prod
    images          debian, debian-12, and two named twice
    instance types  ecs.g9i.xlarge, g8i, g7, g6 (closed, with stock) and g5 (sold out)
    ACK cluster     c-prod, with Services in 172.21.0.0/20
    its node pools  workers (np-workers) and batch (np-batch), both empty, in vsw-nodes-a, with the first four types

Switches that count down: throttle, loseAnswers, and failTasks, by which a task of ACK's fails, or a new instance does
not come up, by itself or at its first start. Others:

    canary          {"name", "address"} of the node of each new pool; by default a free address, and a name from that.
                    With "instance" or "systemDisk", those fields take the place of what its pool asks for
    addNodes        [{"pool", "name", "address"}], optionally with "prepaid"; the address must be in a vSwitch
    changePools     {pool id: fields of its scaling_group}
    leaveInstances  the instances of a deleted pool stay
    soldOut         instance types that are listed as sold out
    sellsOut        instance types that are listed as in stock, and refused when ordered
    addVSwitches    [{"VSwitchName", "ZoneId", "CidrBlock"}], optionally with "Status": "Pending"; its id is vsw-NAME
    addSnat         [{"SourceCIDR", "SnatIp"}]
    routeTables     {vSwitch id: table id}
    taken           {vSwitch id: how many addresses are in use without an interface}
    refuse          {action: code}, with a message that quotes the request
    lag             for how many requests a new instance is not listed
    ignoreShutdown, and record, which keeps each request that succeeds

Beside what standin.py asks for, the state has vswitches, snat, instances, cloudDisks, pools (by name), nodes, reboots, refusals
(their codes) and requests. Nothing of ACK's reaches Kubernetes or the lab: a test gives its Nodes their labels itself.
"""

import json
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network

from alibaba_compute import STOCK, Compute
from alibaba_gateway import CS, REGION, action, one, require, shown
from alibaba_network import VPC_ID
from standin import Json, serve

CLUSTER = "/clusters/c-prod"


def worker_pool(name: str) -> Json:
    group = {
        "vswitch_ids": ["vsw-nodes-a"],
        "instance_types": list(STOCK)[:4],
        "instance_charge_type": "PrePaid",
        "period": 1,
        "image_id": "m-debian",
        "image_type": "Custom",
        "key_pair": "",
        "login_password": "******",
        "security_group_ids": ["sg-prod"],
        "system_disk_category": "cloud_essd",
        "system_disk_size": 120,
        "system_disk_encrypted": True,
        "system_disk_kms_key_id": "key-prod",
        "data_disks": [],
        "tags": [{"key": "team", "value": "shop"}, {"key": "ack.aliyun.com", "value": "c-prod"}],
    }
    kubelet = {"runtime": "containerd", "labels": [{"key": "pool", "value": name}], "taints": []}
    return {"nodepool_info": {"name": name}, "scaling_group": group, "kubernetes_config": kubelet}


def sliced(things: list[Json], size: str, number: str) -> list[Json]:
    return [shown(thing) for thing in things[(int(number) - 1) * int(size) :][: int(size)]]


class Alibaba(Compute):
    """Alibaba Cloud, as far as Slipway uses it."""

    def __init__(self, hypervisor: str | None) -> None:
        super().__init__(hypervisor)
        self.pools: dict[str, Json] = {}
        self.nodes: dict[str, Json] = {}
        self.tasks: dict[str, Json] = {}
        for name in ("workers", "batch"):
            self.add_pool(f"np-{name}", worker_pool(name))

    def arrange(self) -> None:
        super().arrange()
        for identifier, fields in self.switches.pop("changePools", {}).items():
            self.pools[identifier]["scaling_group"] |= fields
        for node in self.switches.pop("addNodes", []):
            address = IPv4Address(node["address"])
            vswitch = next(i for i, own in self.vswitches.items() if address in IPv4Network(own["CidrBlock"]))
            self.add_node(f"np-{node['pool']}", vswitch, node)

    def state(self) -> Json:
        self.arrange()
        made = [own["VSwitchName"] for own in self.vswitches.values() if own.get("_made")]
        made += [f"SNAT {own['SnatEntryName']}" for own in self.snat.values() if own.get("_made")]
        made += [own["nodepool_info"]["name"] for own in self.pools.values() if own.get("_made")]
        return {
            "vms": [own["InstanceName"] for own in self.instances.values()],
            "disks": [own["DiskName"] for own in self.disks.values()],
            "others": made + [own["DeploymentSetName"] for own in self.sets.values()],
            "vswitches": self.vswitches,
            "snat": list(self.snat.values()),
            "instances": list(self.instances.values()),
            "cloudDisks": list(self.disks.values()),
            "pools": {own["nodepool_info"]["name"]: own for own in self.pools.values()},
            "nodes": list(self.nodes.values()),
            "reboots": self.reboots,
            "refusals": self.refusals,
            "requests": self.requests,
        }

    def add_pool(self, identifier: str, fields: Json) -> Json:
        info = fields["nodepool_info"] | {"nodepool_id": identifier}
        self.pools[identifier] = fields | {"nodepool_info": info, "status": {"state": "active"}}
        return self.pools[identifier]

    def add_node(self, pool: str, vswitch: str, wanted: Json) -> None:
        tags = [{"Key": tag["key"], "Value": tag["value"]} for tag in self.pools[pool]["scaling_group"]["tags"]]
        card = {"VSwitchId": vswitch, "PrimaryIpAddress": wanted.get("address")}
        instance = self.add_instance(f"worker-of-{pool}", [card], tags)
        address, group = instance["_nics"][0][1], self.pools[pool]["scaling_group"]
        disk = {"Encrypted": group.get("system_disk_encrypted", False), "KMSKeyId": group.get("system_disk_kms_key_id", "")}
        instance.update(wanted.get("instance", {}), _systemDisk=disk | wanted.get("systemDisk", {}))
        self.nodes[instance["InstanceId"]] = {
            "instance_id": instance["InstanceId"],
            "nodepool_id": pool,
            "node_name": wanted.get("name", f"{REGION}.{address}"),
            "ip_address": [address],
            "instance_charge_type": "PrePaid" if wanted.get("prepaid") else "PostPaid",
            "state": "running",
        }

    def drop_nodes(self, identifiers: list[str], release: bool) -> None:
        for identifier in identifiers:
            del self.nodes[identifier]
            if release:
                del self.instances[identifier]

    def nodes_of(self, pool: str) -> list[str]:
        return [identifier for identifier, node in self.nodes.items() if node["nodepool_id"] == pool]

    def pool(self, identifier: str) -> Json:
        return one(self.pools, identifier, "ErrorNodePoolNotFound")

    def task(self, identifier: str, meanwhile: str, work: Callable[[], object], failure: str = "") -> Json:
        pool, task_id = self.pool(identifier), self.new_id("T-")
        require(pool["status"]["state"] == "active", "InvalidNodePoolStatus.Forbidden")
        pool["status"]["state"] = meanwhile
        task = self.tasks[task_id] = {"task_id": task_id, "state": "running", "target": {"id": identifier}}
        failure = "InternalError" if self.spend("failTasks") else failure

        def end() -> None:
            pool["status"]["state"] = "active"
            if failure:
                task.update(state="fail", error={"code": failure, "message": "The task failed."})
            else:
                work()
                task["state"] = "success"

        self.later(end, requests=3)
        return {"task_id": task_id}

    @action(CS, "DescribeTaskInfo", "GET /tasks/*")
    def describe_task(self, _: Json, identifier: str) -> Json:
        return one(self.tasks, identifier, "ErrorTaskNotFound")

    @action(CS, "DescribeClusterTasks", f"GET {CLUSTER}/tasks")
    def describe_tasks(self, query: Json) -> Json:
        tasks = [{name: value for name, value in task.items() if name != "target"} for task in self.tasks.values()]
        listed = sliced(tasks, query["page_size"], query["page_number"])
        return {"tasks": listed, "page_info": {"total_count": len(tasks)}}

    @action(CS, "DescribeClusterDetail", f"GET {CLUSTER}")
    def describe_cluster(self, _: Json) -> Json:
        return {"cluster_id": "c-prod", "vpc_id": VPC_ID, "service_cidr": "172.21.0.0/20"}

    @action(CS, "DescribeClusterNodePools", f"GET {CLUSTER}/nodepools")
    def describe_pools(self, _: Json) -> Json:
        return {"nodepools": [shown(pool) for pool in self.pools.values()]}

    @action(CS, "DescribeClusterNodePoolDetail", f"GET {CLUSTER}/nodepools/*")
    def describe_pool(self, _: Json, identifier: str) -> Json:
        return shown(self.pool(identifier))

    @action(CS, "DescribeClusterNodes", f"GET {CLUSTER}/nodes")
    def describe_nodes(self, query: Json) -> Json:
        nodes = [self.nodes[identifier] for identifier in self.nodes_of(query["nodepool_id"])]
        return {"nodes": sliced(nodes, query["pageSize"], query["pageNumber"]), "page": {"total_count": len(nodes)}}

    @action(CS, "CreateClusterNodePool", f"POST {CLUSTER}/nodepools")
    def create_pool(self, body: Json) -> Json:
        group, identifier = body["scaling_group"], self.new_id("np-")
        vswitch = self.settled({"VSwitchId": group["vswitch_ids"][0]})
        require(not ("key_pair" in group and "login_password" in group), "InvalidParameter")
        require(not (group.get("image_type") == "ContainerOS" and "login_password" in group), "InvalidParameter")
        self.add_pool(identifier, body)["_made"] = True

        def grow() -> None:
            for _ in range(group["desired_size"]):
                self.add_node(identifier, vswitch["VSwitchId"], self.switches.get("canary", {}))

        has_stock = any(self.can_start(vswitch["ZoneId"], flavor) for flavor in group["instance_types"])
        return self.task(identifier, "scaling", grow, "" if has_stock else "NoStock") | {"nodepool_id": identifier}

    @action(CS, "ModifyClusterNodePool", f"PUT {CLUSTER}/nodepools/*")
    def modify_pool(self, body: Json, identifier: str) -> Json:
        wanted = body["scaling_group"]["vswitch_ids"]
        require(1 <= len(wanted) <= 8 and set(wanted) <= set(self.vswitches), "InvalidParameter")
        group = self.pool(identifier)["scaling_group"]
        return self.task(identifier, "updating", lambda: group.update(body["scaling_group"]))

    @action(CS, "RemoveNodePoolNodes", f"DELETE {CLUSTER}/nodepools/*/nodes")
    def remove_nodes(self, query: Json, identifier: str) -> Json:
        wanted = json.loads(query["instance_ids"])
        require(set(wanted) <= set(self.nodes_of(identifier)), "InvalidParameter")
        return self.task(identifier, "removing", lambda: self.drop_nodes(wanted, query.get("release_node") == "true"))

    @action(CS, "DeleteClusterNodepool", f"DELETE {CLUSTER}/nodepools/*")
    def delete_pool(self, query: Json, identifier: str) -> Json:
        require(query.get("force") == "true" or not self.nodes_of(identifier), "InvalidParameter")

        def delete() -> None:
            self.drop_nodes(self.nodes_of(identifier), not self.switches.get("leaveInstances"))
            del self.pools[identifier]

        return self.task(identifier, "deleting", delete)


if __name__ == "__main__":
    serve(Alibaba)
