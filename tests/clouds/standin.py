"""What the stand-ins for clouds share: HTTPS under a private CA, a test's controls, and the hosts beneath the VMs.

A stand-in prints {"url", "ca"} as one line once it listens. A test then has two routes of its own:
GET /_state gives {"vms", "disks", "others"}, each a list of the names of what has been made through the API and still exists, and
POST /_set takes switches, such as {"throttle": 3}, which the cloud's own code reads.
"""

import argparse
import json
import ssl
import subprocess
import tempfile
import threading
import urllib.request
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class Request:
    method: str
    target: str
    """The path and query, as they were sent."""
    headers: Message
    body: bytes


@dataclass
class Reply:
    status: int
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


class Cloud(ABC):
    def __init__(self, hypervisor: str | None) -> None:
        self.switches: Json = {}
        self.hypervisor = hypervisor

    @abstractmethod
    def handle(self, request: Request) -> Reply:
        """One at a time."""

    @abstractmethod
    def state(self) -> Json: ...

    def spend(self, switch: str) -> bool:
        """Whether a switch that counts down was still on."""
        left = int(self.switches.get(switch, 0))
        self.switches[switch] = max(left - 1, 0)
        return left > 0

    def host(self, verb: str, **request: Any) -> None:
        """Has the lab do for real what the cloud pretends to, if there is a lab. See tests/lab/hypervisor.py."""
        if self.hypervisor:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"{self.hypervisor}/host/{verb}", json.dumps(request).encode()).close()


def certify(address: str) -> tuple[ssl.SSLContext, str]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as directory:
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for rest in (
            "-subj /CN=stand-in-ca -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign",
            f"-subj /CN=stand-in -keyout key -out crt -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:{address} "
            "-addext basicConstraints=CA:FALSE",
        ):
            subprocess.run(f"{make} {rest}".split(), cwd=directory, check=True, capture_output=True)
        context.load_cert_chain(Path(directory, "crt"), Path(directory, "key"))
        return context, Path(directory, "ca.crt").read_text()


def serve(kind: type[Cloud]) -> None:
    parser = argparse.ArgumentParser(description=kind.__doc__)
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--hypervisor", help="the lab's URL, for each VM to be a real host")
    arguments = parser.parse_args()
    cloud, alone = kind(arguments.hypervisor), threading.Lock()

    def answer(request: Request) -> Reply:
        if request.target == "/_state":
            return Reply(200, cloud.state())
        if request.target == "/_set":
            cloud.switches |= json.loads(request.body)
            return Reply(200, {})
        return cloud.handle(request)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self) -> None:
            given = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with alone:
                reply = answer(Request(self.command, self.path, self.headers, given))
                body = b"" if reply.body is None else json.dumps(reply.body).encode()
            self.send_response(reply.status)
            for name, value in ({"Content-Type": "application/json", "Content-Length": str(len(body))} | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def handle(self) -> None:
            # Tests kill the caller, or give it another CA.
            with suppress(ssl.SSLError, ConnectionError):
                super().handle()

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer((arguments.address, 0), Handler)
    context, ca = certify(arguments.address)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    print(json.dumps({"url": f"https://{arguments.address}:{server.server_port}", "ca": ca}), flush=True)
    server.serve_forever()
