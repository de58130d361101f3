//! `additionalConfig`, a Container Linux Config: its files, directories, links and units, as Ignition.

use base64::{Engine, prelude::BASE64_STANDARD};
use slipway_messages::{document::Node, values::Mode};

use crate::{
    field::Field,
    native::{Native, map},
};

pub fn read(config: &Field, is_ignition: bool) -> Native {
    if !is_ignition {
        config.key("ignition").refuse("this needs `format: ignition`");
        return Native::default();
    }
    // Any field that is not understood is a fault here, as it is with `strict`.
    config.get("ignition.containerLinuxConfig.strict").boolean();
    let field = config.get("ignition.containerLinuxConfig.additionalConfig");
    let parse = |text| Node::parse_all(text).map_err(|fault| field.fault(fault.in_file("in this text"))).ok();
    let documents = field.text().and_then(parse).unwrap_or_default();
    if documents.len() > 1 {
        field.fault("expected one document");
    }
    let Some(root) = documents.first().map(|node| field.embedding(node)) else { return Native::default() };
    let storage = root.key("storage");
    let sections = map! {
        "storage": map! {
            "directories": storage.key("directories").each(|directory| entry(directory).and(mode(directory))),
            "files": storage.key("files").each(file),
            "links": storage.key("links").each(link),
        },
        "systemd": map! {"units": root.get("systemd.units").each(unit)},
    };
    root.sweep();
    let version = (!sections.is_absent()).then_some("3.4.0");
    field.gives(map! {"ignition": map! {"version": version}}.and(sections)).embedded("", String::new(), String::new())
}

fn entry(given: &Field) -> Native {
    given.key("filesystem").only("root", "give the whole path");
    let account = |account: Field| map! {"id": account.key("id").number(), "name": account.key("name").copy()};
    given.gives(map! {
        "path": given.key("path").required().copy(),
        "user": account(given.key("user")),
        "group": account(given.key("group")),
    })
}

fn mode(given: &Field) -> Native {
    let field = given.key("mode");
    let mode = field.text().and_then(|text| text.parse::<Mode>().map_err(|cause| field.fault(cause)).ok());
    map! {"mode": field.gives(mode.map(Mode::bits))}
}

fn file(given: &Field) -> Native {
    let (inline, remote) = (given.get("contents.inline"), given.get("contents.remote"));
    let source = match remote.is_given() {
        true => remote.key("url").required().copy(),
        false => inline.gives(format!("data:;base64,{}", BASE64_STANDARD.encode(inline.text().unwrap_or_default()))),
    };
    let hash = remote.get("verification.hash");
    let sum =
        hash.key("function").text().zip(hash.key("sum").text()).map(|(function, sum)| format!("{function}-{sum}"));
    let resource = map! {
        "source": source,
        "compression": remote.key("compression").copy(),
        "verification": map! {"hash": hash.gives(sum)},
    };
    // In spec 2, which this is written for, a file takes the place of what is there.
    let overwrites = given.key("overwrite").boolean().unwrap_or(true);
    entry(given).and(mode(given)).and(match given.key("append").is_true() {
        true => map! {"append": vec![resource]},
        false => map! {"overwrite": overwrites, "contents": resource},
    })
}

fn link(given: &Field) -> Native {
    if given.key("path").peek().starts_with("/etc/extensions/kubernetes") {
        given.refuse(
            "this installs Kubernetes as a system extension before the first boot, and Slipway installs and upgrades \
             Kubernetes itself, on a running node\nhelp: remove this link, and the files and units that serve it",
        );
    }
    entry(given).and(map! {
        "target": given.key("target").required().copy(),
        "hard": given.key("hard").boolean(),
        "overwrite": given.key("overwrite").boolean(),
    })
}

fn unit(given: &Field) -> Native {
    let name = given.key("name").required();
    if name.peek() == "kubeadm.service" {
        given.leave("left out: Slipway runs kubeadm itself, and there is no such unit");
        return Native::default();
    } else if name.peek().starts_with("coreos-metadata") || given.key("contents").peek().contains("/run/metadata/") {
        given.leave(
            "left to the infrastructure: it serves the provider's metadata, which an enrolled node may not have",
        );
        return Native::default();
    }
    let dropin = |dropin: &Field| {
        dropin.gives(map! {"name": dropin.key("name").required().copy(), "contents": dropin.key("contents").copy()})
    };
    given.gives(map! {
        "name": name.copy(),
        "enabled": given.either("enable", "enabled").boolean(),
        "mask": given.key("mask").boolean(),
        "contents": given.key("contents").copy(),
        "dropins": given.key("dropins").each(dropin),
    })
}
