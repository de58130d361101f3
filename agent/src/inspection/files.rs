//! The files that static pods were given, which a node that takes this one's place will need too.

use std::path::Path;

use anyhow::Result;
use slipway_messages::{
    command::KubePart,
    inspection::{File, Inspection, Pod, items},
    paths,
};

use super::parse;
use crate::{
    commands::{is_kubeadms, manifest_of},
    host::{Host, Kind},
};

/// Of all of a node's, so that the answer fits in a message.
const MAX_BYTES: usize = 256 << 10;
/// A directory with more is the system's, such as that of its CAs.
const MAX_IN_DIRECTORY: usize = 8;
/// Each machine has its own.
const OF_THE_MACHINE: [&str; 7] =
    ["hosts", "hostname", "localtime", "machine-id", "os-release", "resolv.conf", "timezone"];
/// These name files that hold keys which travel by themselves, or that are written rather than read.
const OTHER_FLAGS: [&str; 4] = ["encryption-provider-config", "audit-log-path", "log-file", "log-outputs"];

pub fn gather(host: &Host, inspection: &mut Inspection) -> Result<()> {
    let mut named = Vec::new();
    for written in inspection.control_plane.iter().flat_map(|own| own.pods.values()) {
        named.extend(named_by_flags(host, Pod(&written.found)));
    }
    // The kubelet reads all but those that begin with a dot.
    for name in host.list(paths::MANIFEST_DIR)?.into_iter().filter(|name| !name.starts_with('.')) {
        let path = format!("{}/{name}", paths::MANIFEST_DIR);
        if KubePart::STATIC_PODS.into_iter().all(|part| manifest_of(part) != path)
            && let Ok(pod) = parse(host, &path)
        {
            named.extend(mounted(host, Pod(&pod))?);
            named.push(path);
        }
    }
    let mut room = MAX_BYTES;
    for path in named.into_iter().filter(|path| !is_kubeadms(host, path)) {
        let Some(entry) = host.entry(host.resolve(&path))?.filter(|entry| entry.kind == Kind::File) else { continue };
        match host.read(&path) {
            _ if inspection.files.contains_key(&path) => {}
            Ok(Some(bytes)) if bytes.len() <= room => {
                room -= bytes.len();
                inspection.files.insert(path, File { contents: bytes.into(), mode: entry.mode });
            }
            _ => drop(inspection.skipped_files.insert(path)),
        }
    }
    Ok(())
}

/// With those that they name in turn, as an admission configuration does.
fn named_by_flags(host: &Host, pod: Pod) -> Vec<String> {
    let flags = pod.flags().into_iter().filter(|(name, _)| !OTHER_FLAGS.contains(&name.as_str()));
    let values: Vec<String> = flags.flat_map(|(_, values)| values).collect();
    let first = paths_in(&values.join(" "), pod);
    let texts = first.iter().filter(|path| !is_kubeadms(host, path)).filter_map(|path| host.text(path));
    let second: Vec<String> = texts.flat_map(|text| paths_in(&text, pod)).collect();
    [first, second].concat()
}

fn paths_in(text: &str, pod: Pod) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"/._-@+".contains(c));
    let paths = words.filter(|word| word.starts_with('/') && !word.starts_with("/etc/ssl/certs/"));
    paths.filter_map(|path| pod.host_path(path)).collect()
}

/// What it has from /etc.
fn mounted(host: &Host, pod: Pod) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for path in items(&pod.0["spec"]["volumes"]).iter().filter_map(|volume| volume["hostPath"]["path"].as_str()) {
        let path = path.trim_end_matches('/');
        if path.strip_prefix("/etc/").is_none_or(|name| OF_THE_MACHINE.contains(&name)) {
            continue;
        }
        let is_directory =
            host.entry(host.resolve(Path::new(path)))?.is_some_and(|entry| entry.kind == Kind::Directory);
        match is_directory.then(|| host.list(path)).transpose()? {
            None => all.push(path.to_owned()),
            Some(names) if names.len() <= MAX_IN_DIRECTORY => {
                all.extend(names.iter().map(|name| format!("{path}/{name}")))
            }
            Some(_) => {}
        }
    }
    Ok(all)
}
