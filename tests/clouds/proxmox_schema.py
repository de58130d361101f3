"""Checks requests and answers against Proxmox's API schema, which is not part of this repository.

SLIPWAY_PROXMOX_SCHEMA may name the apidoc.js of any host. By default it is the copy that `scripts/install-tools clouds` fetches.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from standin import Json

STORAGE = r"[a-zA-Z][\w.-]*[a-zA-Z0-9]"
LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
TAG = r"\w[\w+.-]*"
KEY = r"[a-zA-Z][\w-]+"
# The schema only names these. They are as pve-common, pve-storage and qemu-server define them.
FORMATS = {
    "disk-size": r"\d+(\.\d+)?[KMGT]?",
    "dns-name": rf"({LABEL}\.)*{LABEL}",
    "mac-addr": r"(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}",
    "pve-bridge-id": r"[\w.-]+",
    "pve-configid-list": rf"{KEY}([,; ]{KEY})*",
    "pve-node": LABEL,
    "pve-poolid": r"[\w.-]+(/[\w.-]+){0,2}",
    "pve-qm-boot": rf"order={KEY}(;{KEY})*",
    "pve-storage-content": "images|rootdir|vztmpl|iso|backup|snippets|import",
    "pve-storage-id": STORAGE,
    "pve-storage-image-format": "raw|qcow2|subvol|vmdk",
    "pve-tag-list": rf"{TAG}([,; ]{TAG})*",
    "pve-vmid": r"[1-9]\d{2,8}",
    "pve-volume-id-or-qm-path": rf"none|cdrom|/.+|{STORAGE}:.+",
    "urlencoded": r"[-%a-zA-Z0-9_.!~*'()]*",
}
TEXTS = {"integer": r"[+-]?\d+", "number": r"[+-]?\d+(\.\d+)?", "boolean": "[01]", "string": "(?s).*"}
TYPES: dict[str, type | tuple[type, ...]] = {
    "integer": int,
    "number": (int, float),
    "boolean": int,
    "string": str,
    "array": list,
    "object": dict,
    "null": type(None),
}


def load() -> Json | None:
    """The methods of each path."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "slipway/proxmox/schema.json")
    named = os.environ.get("SLIPWAY_PROXMOX_SCHEMA")
    if not named and not cache.exists():
        return None
    text = Path(named or cache).read_text()
    if text.startswith("{"):
        return {path: entry["methods"] for path, entry in json.loads(text)["merged_endpoints"].items()}

    def walk(entries: list[Json]) -> Iterator[tuple[str, Json]]:
        for entry in entries:
            yield entry["path"], entry.get("info", {})
            yield from walk(entry.get("children", []))

    return dict(walk(json.JSONDecoder().raw_decode(text, text.index("["))[0]))


def request_faults(schema: Json, method: str, route: str, given: dict[str, str]) -> Iterator[str]:
    call = schema.get(route, {}).get(method)
    if not call or not call["allowtoken"]:
        yield "no such call for a token"
    else:
        yield from field_faults(call["parameters"].get("properties", {}), given)


def rule_for(rules: Json, name: str) -> Json | None:
    return rules.get(name) or rules.get(re.sub(r"\d+$", "[n]", name))


def lacking(rules: Json, given: Json) -> Iterator[str]:
    needed = (name for name, rule in rules.items() if not rule.get("optional") and "alias" not in rule)
    return (f"{name} is missing" for name in needed if name not in given)


def field_faults(rules: Json, given: dict[str, str]) -> Iterator[str]:
    yield from lacking(rules, given)
    for name, text in given.items():
        if rule := rule_for(rules, name):
            yield from (f"{name}: {fault}" for fault in text_faults(rule, text))
            if rule.get("requires", name) not in given:
                yield f"{name} requires {rule['requires']}"
        else:
            yield f"{name} is unknown"


def text_faults(rule: Json, text: str) -> Iterator[str]:
    kind, form = rule.get("type", "string"), rule.get("format")
    if not re.fullmatch(TEXTS[kind], text):
        yield f"{text} is no {kind}"
    elif kind in ("integer", "number") and not float(rule.get("minimum", "-inf")) <= float(text) <= float(rule.get("maximum", "inf")):
        yield f"{text} is out of range"
    if text not in rule.get("enum", [text]) or len(text) > rule.get("maxLength", len(text)):
        yield f"{text} is not allowed"
    if not re.fullmatch(rule.get("pattern", "(?s).*").replace("(?^:", "(?:"), text):
        yield f"{text} does not match its pattern"
    if isinstance(form, dict):
        yield from field_faults(form, options(form, text))
    elif form and not re.fullmatch(FORMATS.get(form, "(?!)"), text):
        yield f"{text} is not known to be a {form}"


def options(rules: Json, text: str) -> dict[str, str]:
    default, found = next((name for name, rule in rules.items() if rule.get("default_key")), ""), {}
    for part in text.split(","):
        name, value = part.split("=", 1) if "=" in part else (default, part)
        rule = rules.get(name, {})
        if "keyAlias" in rule:
            found[rule["keyAlias"]] = name
        found[rule.get("alias", name)] = value
    return found


def answer_faults(rule: Json, value: Any) -> Iterator[str]:
    """Stricter than Proxmox is with itself, so that the stand-in makes up no field."""
    if value is None and rule.get("optional"):
        return
    if not isinstance(value, TYPES[rule.get("type", "object")]):
        yield f"{value!r} is no {rule.get('type')}"
    elif isinstance(value, list):
        for item in value:
            yield from answer_faults(rule["items"], item)
    elif isinstance(value, dict) and (rules := rule.get("properties")):
        yield from lacking(rules, value)
        for name, field in value.items():
            known = rule_for(rules, name)
            yield from (f"{name}: {fault}" for fault in (answer_faults(known, field) if known else ["is unknown"]))
