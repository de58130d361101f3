//! The rules for single nodes' settings, and for what pools and single nodes both have.

use std::collections::{BTreeMap, HashMap, HashSet};

use slipway_messages::{
    command::{DiskSelector, Network},
    paths,
};

use super::Findings;
use crate::manifest::{Key, Labels, Spec, Taint, spec::Volume};

pub fn check(spec: &Spec, findings: &mut Findings) {
    let (mut names, mut owners) = (HashSet::new(), HashMap::new());
    for (index, node) in spec.nodes.iter().enumerate() {
        findings.under(&format!("nodes[{index}]"), |findings| {
            if !names.insert(&node.name) {
                findings.fault("name", format!("there are already settings for {}", node.name));
            }
            volumes(&node.volumes, findings);
            marks(&node.labels, &node.annotations, node.taints.as_deref().unwrap_or_default(), findings);
            findings.faults.extend(Network { dns: None, interfaces: node.interfaces.clone() }.faults());

            let statics = node.interfaces.iter().enumerate().flat_map(|(index, interface)| {
                interface.addresses.iter().map(move |address| (format!("interfaces[{index}].addresses"), address.0))
            });
            for (field, address) in statics.chain(node.address.map(|address| ("address".into(), address.into()))) {
                if let Some(other) = owners.insert(address.addr(), &node.name).filter(|other| **other != node.name) {
                    findings.fault(&field, format!("{} is also given to {other}", address.addr()));
                }
                for (name, range) in spec.network.virtual_ranges().filter(|(_, range)| range.overlaps(address)) {
                    findings.fault(&field, format!("{} overlaps {name} {range}", address.trunc()));
                }
            }
            if let Some(address) =
                node.address.filter(|address| spec.network.pod_cidr.of_family((*address).into()).is_none())
            {
                findings.fault("address", format!("podCIDR has no network of the family of {address}"));
            }
        });
    }
}

pub fn volumes(volumes: &[Volume], findings: &mut Findings) {
    for (index, volume) in volumes.iter().enumerate() {
        let (earlier, path) = (&volumes[..index], &volume.mount_path);
        findings.under(&format!("volumes[{index}]"), |findings| {
            if let Some(first) = earlier.iter().position(|other| other.mount_path == *path) {
                findings.fault("mountPath", format!("{path} is already the mount path of volumes[{first}]"));
            }
            for owner in [paths::KUBELET_DIR, paths::ETCD_DIR]
                .iter()
                .filter(|dir| path.as_path().starts_with(dir) && path.as_str() != **dir)
            {
                let cause =
                    format!("kubeadm manages what is inside {owner}; mount the volume at {owner} itself, or elsewhere");
                findings.fault("mountPath", cause);
            }
            if !matches!(volume.disk, DiskSelector::Size(_)) && earlier.iter().any(|other| other.disk == volume.disk) {
                findings.fault("disk", format!("{} is named for another volume too", volume.disk));
            }
            findings.faults.extend(volume.lower().faults());
        });
    }
}

pub fn marks(labels: &Labels, annotations: &BTreeMap<Key, String>, taints: &[Taint], findings: &mut Findings) {
    for (field, key) in
        labels.keys().map(|key| ("labels", key)).chain(annotations.keys().map(|key| ("annotations", key)))
    {
        if key.as_str().starts_with("slipway.dev/") {
            findings.fault(format!("{field}.{key}"), "keys under slipway.dev/ are Slipway's own");
        }
    }
    if annotations.iter().map(|(key, value)| key.as_str().len() + value.len()).sum::<usize>() > 100 << 10 {
        findings.fault("annotations", "together they pass the limit of 100 KiB");
    }
    for (index, taint) in taints.iter().enumerate() {
        if taints[..index].iter().any(|other| (&other.key, other.effect) == (&taint.key, taint.effect)) {
            findings.fault(format!("taints[{index}]"), "there is already a taint with this key and effect");
        }
    }
}
