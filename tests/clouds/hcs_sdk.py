"""Has Huawei's own SDK do what the test in controller/drivers/tests/hcs/sdk.rs had the driver do, against a recorder on loopback.

It reads the stand-in's state, and the machine's `name`, `description`, `owner`, `disk` and `userData`. It prints `sent`,
the SDK's requests, and `signatures`, what the SDK's signer makes of each of the driver's requests.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from hcs_gateway import ACCESS_KEY, PROJECT, SECRET_KEY, is_signed
from standin import Json, Request

SENT: list[Json] = []


def sdk(module: str) -> Any:
    """By name, since it has no types, and is not installed where this file is checked."""
    return import_module(f"huaweicloudsdk{module}")


ecs, evs, vpc, elb = (sdk(f"{service}.v2") for service in ("ecs", "evs", "vpc", "elb"))
CREDENTIALS = sdk("core.auth.credentials").BasicCredentials(ACCESS_KEY, SECRET_KEY, PROJECT)


class Recorder(BaseHTTPRequestHandler):
    def record(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        accepted = is_signed(Request(self.command, self.path, self.headers, body))
        SENT.append({"method": self.command, "target": self.path, "body": body.decode(), "accepted": accepted})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_POST = do_DELETE = record

    def log_message(self, *_: Any) -> None:
        pass


def sign(request: Json) -> str:
    url, names = urlsplit(request["target"]), request["headers"]["authorization"].split("SignedHeaders=")[1]
    unsigned = sdk("core.sdk_request").SdkRequest(
        method=request["method"],
        resource_path=url.path,
        query_params=parse_qsl(url.query),
        header_params={name: request["headers"][name] for name in names.split(",")[0].split(";")},
        body=request["body"],
    )
    return str(sdk("core.signer.signer").Signer(CREDENTIALS).sign(unsigned).header_params["Authorization"])


def replay(url: str, given: Json) -> None:
    compute, storage, network, balancing = (
        client.new_builder().with_credentials(CREDENTIALS).with_endpoints([url]).build()
        for client in (ecs.EcsClient, evs.EvsClient, vpc.VpcClient, elb.ElbClient)
    )
    ids, owner = given["ids"], given["owner"]
    subnet_name, group_name = f"{owner}_10-90-0-0-24", f"{owner}_control-plane"
    server, volume = ids[f"server {given['name']}"], ids[f"volume {given['disk']}"]
    servers, nodes = [ecs.ServerId(id=server)], f"neutron-{ids['subnet nodes']}"
    balancer, listener, pool = (ids[f"{kind} {owner}"] for kind in ("load balancer", "listener", "pool"))

    fields = vpc.CreateSubnetOption(
        name=subnet_name,
        cidr="10.90.0.0/24",
        vpc_id=ids["vpc prod"],
        gateway_ip="10.90.0.1",
        dhcp_enable=True,
        primary_dns="10.77.0.10",
        dns_list=["10.77.0.10"],
    )
    network.create_subnet(vpc.CreateSubnetRequest(body=vpc.CreateSubnetRequestBody(subnet=fields)))
    fields = ecs.CreateServerGroupOption(name=group_name, policies=["anti-affinity"])
    compute.create_server_group(ecs.CreateServerGroupRequest(body=ecs.CreateServerGroupRequestBody(fields)))
    fields = ecs.PrePaidServer(
        name=given["name"],
        description=given["description"],
        image_ref=ids["image debian"],
        flavor_ref=ids["flavor small"],
        availability_zone="a",
        vpcid=ids["vpc prod"],
        nics=[
            ecs.PrePaidServerNic(subnet_id=ids["subnet nodes"], ip_address="10.77.0.21"),
            ecs.PrePaidServerNic(subnet_id=ids["subnet storage"]),
        ],
        security_groups=[ecs.PrePaidServerSecurityGroup(id=ids["security group prod"])],
        root_volume=ecs.PrePaidServerRootVolume(volumetype="SSD", size=40),
        user_data=given["userData"],
        key_name="ops",
        osscheduler_hints=ecs.PrePaidServerSchedulerHints(group=ids[f"server group {group_name}"]),
    )
    compute.create_servers(ecs.CreateServersRequest(body=ecs.CreateServersRequestBody(server=fields)))
    fields = evs.CreateVolumeOption(name=given["disk"], size=10, volume_type="SSD", availability_zone="a")
    storage.create_volume(evs.CreateVolumeRequest(body=evs.CreateVolumeRequestBody(volume=fields)))
    body = ecs.AttachServerVolumeRequestBody(volume_attachment=ecs.AttachServerVolumeOption(volume_id=volume))
    compute.attach_server_volume(ecs.AttachServerVolumeRequest(server_id=server, body=body))
    body = ecs.BatchStartServersRequestBody(os_start=ecs.BatchStartServersOption(servers=servers))
    compute.batch_start_servers(ecs.BatchStartServersRequest(body=body))

    fields = elb.CreateLoadbalancerReq(name=owner, vip_subnet_id=nodes, vip_address="10.77.0.5")
    balancing.create_loadbalancer(elb.CreateLoadbalancerRequest(body=elb.CreateLoadbalancerRequestBody(fields)))
    fields = elb.CreateListenerReq(name=owner, loadbalancer_id=balancer, protocol="TCP", protocol_port=443)
    balancing.create_listener(elb.CreateListenerRequest(body=elb.CreateListenerRequestBody(fields)))
    fields = elb.CreatePoolReq(name=owner, listener_id=listener, protocol="TCP", lb_algorithm="ROUND_ROBIN")
    balancing.create_pool(elb.CreatePoolRequest(body=elb.CreatePoolRequestBody(fields)))
    fields = elb.CreateHealthmonitorReq(name=owner, pool_id=pool, type="TCP", delay=5, timeout=3, max_retries=3)
    balancing.create_healthmonitor(elb.CreateHealthmonitorRequest(body=elb.CreateHealthmonitorRequestBody(fields)))
    fields = elb.CreateMemberReq(name=owner, address="10.77.0.21", protocol_port=6443, subnet_id=nodes)
    balancing.create_member(elb.CreateMemberRequest(pool_id=pool, body=elb.CreateMemberRequestBody(fields)))

    body = ecs.BatchRebootServersRequestBody(reboot=ecs.BatchRebootSeversOption(servers=servers, type="SOFT"))
    compute.batch_reboot_servers(ecs.BatchRebootServersRequest(body=body))
    for kind in ("SOFT", "HARD"):
        body = ecs.BatchStopServersRequestBody(os_stop=ecs.BatchStopServersOption(servers=servers, type=kind))
        compute.batch_stop_servers(ecs.BatchStopServersRequest(body=body))
    compute.detach_server_volume(ecs.DetachServerVolumeRequest(server_id=server, volume_id=volume))
    body = ecs.DeleteServersRequestBody(servers=servers, delete_volume=False, delete_publicip=False)
    compute.delete_servers(ecs.DeleteServersRequest(body=body))
    storage.delete_volume(evs.DeleteVolumeRequest(volume_id=volume))
    balancing.delete_member(elb.DeleteMemberRequest(pool_id=pool, member_id=ids[f"member {owner}"]))
    balancing.delete_healthmonitor(elb.DeleteHealthmonitorRequest(healthmonitor_id=ids[f"monitor {owner}"]))
    balancing.delete_pool(elb.DeletePoolRequest(pool_id=pool))
    balancing.delete_listener(elb.DeleteListenerRequest(listener_id=listener))
    balancing.delete_loadbalancer(elb.DeleteLoadbalancerRequest(loadbalancer_id=balancer))
    compute.delete_server_group(ecs.DeleteServerGroupRequest(server_group_id=ids[f"server group {group_name}"]))
    network.delete_subnet(vpc.DeleteSubnetRequest(vpc_id=ids["vpc prod"], subnet_id=ids[f"subnet {subnet_name}"]))


def main() -> None:
    given, recorder = json.load(sys.stdin), HTTPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=recorder.serve_forever, daemon=True).start()
    replay(f"http://127.0.0.1:{recorder.server_port}", given)
    json.dump({"sent": SENT, "signatures": [sign(request) for request in given["requests"]]}, sys.stdout)


if __name__ == "__main__":
    main()
