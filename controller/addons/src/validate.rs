//! What is wrong with an add-on's definition, or with a manifest's add-ons.

use slipway_messages::document::Fault;
use slipway_model::{
    addons::{Addon, Manifest, SecretOrigin},
    manifest::{self, Findings},
    records::addons::AddonSpec,
};

use crate::{Facts, orders, sources};

pub fn faults(addon: &Addon) -> Vec<Fault> {
    let (spec, mut faults) = (&addon.spec, Vec::new());
    for (index, Manifest { url, sha256, content, from_file }) in spec.manifests.iter().enumerate() {
        let cause = match (url, content, from_file) {
            (Some(_), None, None) => continue,
            (None, Some(_), None) if sha256.is_some() => "sha256 is for a url".into(),
            (None, Some(text), None) => match sources::parse(text) {
                Ok(_) => continue,
                Err(error) => format!("{error:#}"),
            },
            (None, None, Some(_)) => "only the `slipway` command reads fromFile; give content".into(),
            _ => "give one of url, content and fromFile".into(),
        };
        faults.push(Fault::new(format!("manifests[{index}]"), cause));
    }
    if spec.manifests.is_empty() && spec.objects.is_empty() && spec.chart.is_none() && spec.blocks.is_empty() {
        faults.push(Fault::new("", "it installs nothing; give manifests, objects, a chart or blocks"));
    }
    for (name, _) in spec.secrets.iter().filter(|(_, origin)| matches!(origin, SecretOrigin::Random(..16))) {
        faults.push(Fault::new(format!("secrets.{name}"), "the least is 16"));
    }
    // A slip in an expression is found now, and not in a cluster.
    match crate::render(&AddonSpec::of(spec.clone(), false), &Facts::example()) {
        Err(fault) => faults.push(fault),
        Ok(filled) => faults.extend(filled.objects.iter().enumerate().filter_map(|(index, object)| {
            Some(Fault::new(format!("objects[{index}]"), sources::identify(object).err()?.to_string()))
        })),
    }
    faults.into_iter().map(|fault| fault.under("spec")).collect()
}

/// All that can be checked of a cluster's manifest without a cluster.
pub fn validate(manifest: &manifest::Manifest) -> Findings {
    let mut findings = manifest::validate(manifest);
    let of_addons = orders::from_scratch(&manifest.spec.addons).err().unwrap_or_default();
    findings.faults.extend(of_addons.into_iter().map(|fault| fault.under("spec.addons")));
    findings
}
