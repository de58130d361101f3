"""Stands in for the API server of a cluster of simulated agents. It lists, watches and patches Nodes, all Ready.

usage: api_server.py ADDRESS CERTIFICATE KEY FIRST COUNT
"""

import json
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

Json = dict[str, Any]
nodes: dict[str, Json] = {}
# Each change as a line of a watch. A resource version is an index into this.
history: list[bytes] = [b""]
changed = threading.Condition()


def new_node(name: str) -> Json:
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    metadata = {"name": name, "uid": name, "resourceVersion": "1"}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {}, "status": {"conditions": [ready]}}


def merge(target: Json, patch: Json) -> None:
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def watch(self, version: int, seconds: int) -> None:
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            with changed:
                if len(history) == version:
                    changed.wait(left)
                data, version = b"".join(history[version:]), len(history)
            if data:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if url.path != "/api/v1/nodes":
            self.reply(404, {"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404})
        elif "watch" in query:
            self.watch(int(query["resourceVersion"]), int(query["timeoutSeconds"]))
        else:
            with changed:
                self.reply(200, {"metadata": {"resourceVersion": str(len(history))}, "items": list(nodes.values())})

    def do_PATCH(self) -> None:
        patch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        node = nodes[urlsplit(self.path).path.removeprefix("/api/v1/nodes/")]
        with changed:
            merge(node, patch)
            node["metadata"]["resourceVersion"] = str(len(history) + 1)
            history.append(json.dumps({"type": "MODIFIED", "object": node}).encode() + b"\n")
            changed.notify_all()
        self.reply(200, node)


def main(address: str, certificate: str, key: str, first: str, count: str) -> None:
    for number in range(int(first), int(first) + int(count)):
        nodes[f"node-{number}"] = new_node(f"node-{number}")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = ThreadingHTTPServer((address, 6443), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
