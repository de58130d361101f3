"""Wraps programs of a root filesystem as images, in the storage layout of a registry.

usage: images.py ROOT STORAGE KUBERNETES_VERSION...

Prints the name of each image.
"""

from __future__ import annotations

import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

REGISTRY = "registry.k8s.io"
OCI = "application/vnd.oci.image"
BIN = "/usr/local/bin"
BUSYBOX = "/usr/bin/busybox"
NFT = "/usr/sbin/nft"
ADDONS = "/opt/addons/bin"
NETWORK_ADDONS = "/opt/addons/network"
IPTABLES = [
    f"/usr/sbin/{family}tables{verb}"
    for family in ["ip", "ip6"]
    for verb in ["", "-save", "-restore"]
]

# conda-forge's CoreDNS is older than the `disable` option in kubeadm's Corefile. So it reads a copy,
# which follows the ConfigMap for the sake of its `reload`.
START_COREDNS = (
    "copy() { sed '/^ *disable /d' /etc/coredns/Corefile >/dev/shm/new && mv /dev/shm/new /dev/shm/Corefile; };"
    " copy || exit; while sleep 5; do copy; done & exec coredns -conf /dev/shm/Corefile"
)


@dataclass(frozen=True)
class Image:
    """An image to make: its `repository:tag`, and the programs on its PATH."""

    name: str
    programs: list[str]
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Root:
    """The root filesystem that programs and their libraries come from."""

    path: str

    def run(self, *argv: str, check: bool = True) -> str:
        command = ["chroot", self.path, *argv]
        return subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=check
        ).stdout

    def read(self, path: str) -> bytes:
        # An absolute link must resolve inside the root, not on the real machine.
        return Path(self.path + self.run("readlink", "-f", path).strip()).read_bytes()

    def libraries(self, *programs: str) -> set[str]:
        # Some programs that need no library still name the loader as their interpreter.
        loader = {p for p in self._loaded_by("/bin/sh") if "/ld-" in p}
        return loader | self._loaded_by(*programs)

    def _loaded_by(self, *programs: str) -> set[str]:
        listing = self.run("sh", "-c", 'ldd "$@" 2>&1', "-", *programs, check=False)
        return set(re.findall(r"(/\S+) \(0x", listing))


@dataclass(frozen=True)
class Storage:
    """The directory that the registry's filesystem driver serves."""

    path: Path

    def add_blob(self, repository: str, kind: str, data: bytes) -> dict[str, object]:
        digest = self._store(data)
        self._link(f"{repository}/_layers/sha256/{digest}", digest)
        return {
            "mediaType": f"{OCI}.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(data),
        }

    def add_manifest(self, repository: str, tag: str, data: bytes) -> None:
        digest = self._store(data)
        self._link(f"{repository}/_manifests/revisions/sha256/{digest}", digest)
        self._link(f"{repository}/_manifests/tags/{tag}/current", digest)

    def _store(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self._write(f"blobs/sha256/{digest[:2]}/{digest}/data", data)
        return digest

    def _link(self, directory: str, digest: str) -> None:
        self._write(f"repositories/{directory}/link", f"sha256:{digest}".encode())

    def _write(self, name: str, data: bytes) -> None:
        file = self.path / "docker/registry/v2" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def images(root: Root, versions: list[str]) -> Iterator[Image]:
    etcd_version = root.run("etcd", "--version").split()[2]
    yield Image(f"etcd:{etcd_version}-0", [f"/usr/bin/etcd{end}" for end in ["", "ctl", "utl"]])
    for tag in ["lab", "addon"]:
        yield Image(f"busybox:{tag}", [BUSYBOX], command=["sh"])
    for version in versions:
        yield from kubeadm_images(root, version)
    if Path(root.path + ADDONS).is_dir():
        yield from addon_images()
    if Path(root.path + NETWORK_ADDONS).is_dir():
        yield from network_addon_images()


def addon_images() -> Iterator[Image]:
    """Under the tags that the catalogue asks for, whatever the programs' own versions."""
    for name in ["library/busybox:latest", "e2e-test-images/busybox:1.37.0-1"]:
        yield Image(name, [BUSYBOX], command=["sh"])
    yield Image("library/haproxy:3.0.11", ["/usr/sbin/haproxy"])
    for name, program in [
        ("metrics-server/metrics-server:v0.8.1", "metrics-server"),
        ("rancher/local-path-provisioner:v0.0.37", "local-path-provisioner"),
        ("library/registry:3.1.1", "registry"),
        ("prometheus/prometheus:v3.13.2", "prometheus"),
        ("chrislusf/seaweedfs:4.44", "weed"),
    ]:
        yield Image(name, [f"{ADDONS}/{program}"], entrypoint=[program])


def network_addon_images() -> Iterator[Image]:
    for name, program, tools in [
        (
            "cloudnativelabs/kube-router:v2.11.1",
            "kube-router",
            [f"{NETWORK_ADDONS}/ipset", *IPTABLES],
        ),
        ("metallb/controller:v0.16.2", "controller", []),
        ("metallb/speaker:v0.16.2", "speaker", []),
        ("library/traefik:v3.7.9", "traefik", []),
    ]:
        programs = [f"{NETWORK_ADDONS}/{program}", *tools]
        yield Image(name, programs, entrypoint=[program])


def kubeadm_images(root: Root, version: str) -> Iterator[Image]:
    """The images that kubeadm asks for, under the names it asks for. Its etcd only where that was built."""
    directory = f"/opt/kubernetes/{version}"
    listing = root.run(
        f"{directory}/kubeadm",
        *("config", "images", "list", f"--kubernetes-version=v{version}"),
    )
    for reference in listing.split():
        name = reference.removeprefix(f"{REGISTRY}/")
        program = Path(name.partition(":")[0]).name
        path = f"{directory}/{program}"
        if program == "pause":
            yield Image(name, [BUSYBOX], entrypoint=["sleep", "2147483647"])
        elif program == "coredns":
            # The second is for a test that changes its tag.
            for tagged in [name, "coredns/coredns:v1.12.4"]:
                yield Image(tagged, [path, BUSYBOX], ["sh", "-c", START_COREDNS])
        elif program == "kube-proxy":
            yield Image(name, [path, NFT, *IPTABLES])
        elif program == "etcd":
            etcd = f"/opt/etcd/{name.partition(':')[2].partition('-')[0]}"
            if Path(root.path + etcd).is_dir():
                # As in the real image of that version.
                ends = ["", "ctl"] if etcd.endswith("/3.6.4") else ["", "ctl", "utl"]
                yield Image(name, [f"{etcd}/etcd{end}" for end in ends])
        else:
            yield Image(name, [path])


def layer(root: Root, programs: list[str]) -> bytes:
    """Packs programs and their libraries, uncompressed: CPU is scarcer than bandwidth."""
    files = {f"{BIN}/{Path(program).name}": program for program in programs}
    for program in programs:
        files |= {library: library for library in root.libraries(program)}
    if IPTABLES[0] in programs:
        # It loads a library for each match and target.
        extensions = root.run("sh", "-c", "echo /usr/lib/*/xtables/*.so").split()
        files |= {path: path for path in [*extensions, *root.libraries(*extensions)]}
    if NFT in programs or IPTABLES[0] in programs:
        # Without it nft lists protocols by number, and a kube-proxy that restarts
        # takes the entry of every Service for a stale one.
        files["/etc/protocols"] = "/etc/protocols"
    links = {"/bin": BIN}
    if BUSYBOX in programs:
        applets = set(root.run(BUSYBOX, "--list").split()) - {"busybox"}
        links |= {f"{BIN}/{applet}": "busybox" for applet in applets}

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("tmp")
        entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(entry)
        for name, source in sorted(files.items()):
            data = root.read(source)
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
        for name, target in sorted(links.items()):
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return archive.getvalue()


def publish(root: Root, storage: Storage, image: Image) -> None:
    repository, tag = image.name.split(":")
    files = storage.add_blob(repository, "layer.v1.tar", layer(root, image.programs))
    config = {
        "architecture": root.run("dpkg", "--print-architecture").strip(),
        "os": "linux",
        "config": {
            "Env": [f"PATH={BIN}"],
            "Entrypoint": image.entrypoint,
            "Cmd": image.command,
        },
        "rootfs": {"type": "layers", "diff_ids": [files["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": storage.add_blob(
            repository, "config.v1+json", json.dumps(config).encode()
        ),
        "layers": [files],
    }
    storage.add_manifest(repository, tag, json.dumps(manifest).encode())


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    root, storage = Root(sys.argv[1]), Storage(Path(sys.argv[2]))
    for image in images(root, sys.argv[3:]):
        publish(root, storage, image)
        print(f"{REGISTRY}/{image.name}")


if __name__ == "__main__":
    main()
