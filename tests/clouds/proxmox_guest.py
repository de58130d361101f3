"""What a guest of the Proxmox stand-in does at its first boot: read cloud-init's NoCloud files from a CD."""

import json
import struct

SECTOR = 2048


def read_nocloud(image: bytes) -> dict[str, str]:
    """The files in the root of the ISO, with their names as Linux shows them."""
    descriptor = image[16 * SECTOR :]
    if descriptor[:6] != b"\x01CD001" or descriptor[40:72].rstrip().lower() != b"cidata":
        raise ValueError("not an ISO labelled cidata")

    def contents(record: bytes) -> bytes:
        sector, size = struct.unpack_from("<I4xI", record, 2)
        return image[sector * SECTOR :][:size]

    files, records = {}, contents(descriptor[156:])
    while records[0]:
        if not records[25] & 2:
            files[records[33 : 33 + records[32]].decode().lower().removesuffix(";1").removesuffix(".")] = contents(records).decode()
        records = records[records[0] :]
    return files


def address_of(mac: str, files: dict[str, str]) -> str | None:
    """With its prefix length."""
    for link in json.loads(files["network-config"])["ethernets"].values():
        if link["match"]["macaddress"] == mac.lower():
            return next(iter(link.get("addresses", [])), None)
    return None
