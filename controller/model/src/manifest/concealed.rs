//! Which values of a manifest may be secret, and the references that stand for them.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use slipway_messages::{
    document::Fault,
    values::{Secret, digest},
};

use super::{Manifest, Spec};

const PREFIX: &str = "stored:";
const DIGITS: usize = 32;
const OTHERS_READ: u32 = 0o004;
const OWN_OBJECTS: &str = "spec.addons.definition.spec.objects";

pub fn is_reference(text: &[u8]) -> bool {
    text.strip_prefix(PREFIX.as_bytes()).is_some_and(|id| id.len() == DIGITS && id.iter().all(u8::is_ascii_hexdigit))
}

/// Whether it is one or has one in it, whole or damaged by an edit.
fn resembles_reference(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let mut rests = text.split(PREFIX).skip(1);
    text.trim() == PREFIX
        || rests.any(|rest| rest.trim_start().bytes().take_while(u8::is_ascii_hexdigit).count() >= DIGITS / 2)
}

/// What is meant as a reference and cannot be resolved would be written to the nodes, in the place of a password.
pub(super) fn check(spec: &Spec) -> Vec<Fault> {
    let mut faults = Vec::new();
    each_leaf(&mut json!(spec), "spec", "spec", &mut |field, place, value| match value.as_str() {
        Some(text) if resembles_reference(text) && !may_be_secret(place, value) => {
            faults.push(Fault::new(field, "this field takes no reference; give the value itself"));
        }
        Some(text) if resembles_reference(text) && !is_reference(text.as_bytes()) => {
            let help = "a reference is the whole value, with no line end; copy it from `slipway get`, or give the value itself";
            faults.push(Fault::new(field, format!("this looks like a damaged reference\nhelp: {help}")));
        }
        _ => {}
    });
    faults
}

/// `place` is a field as it is in every pool and at every index, such as `spec.pools.files[/etc/motd].content`.
fn may_be_secret(place: &str, value: &Value) -> bool {
    let is_ca = place.ends_with(".ca.content") || place == "spec.trustedCAs.content";
    let is_free_form = place.starts_with("spec.addons.chartValues.")
        || ["data", "stringData"].iter().any(|key| place.starts_with(&format!("{OWN_OBJECTS}[Secret].{key}.")));
    match value {
        Value::String(_)
            if is_free_form || place.ends_with("KubeadmCommands") || place.ends_with(".extraEnvs.value") =>
        {
            true
        }
        // One of an add-on's or a driver's secrets may have any name.
        Value::String(_) => place.ends_with(".content") && (!is_ca || place.contains(".secrets.")),
        Value::Object(binary) => place.ends_with(".content") && binary.keys().eq(["base64"]),
        _ => false,
    }
}

/// Visits each with its field and its place. Binary content counts as one.
fn each_leaf(value: &mut Value, field: &str, place: &str, visit: &mut impl FnMut(&str, &str, &mut Value)) {
    match value {
        _ if may_be_secret(place, value) => visit(field, place, value),
        Value::Array(items) => {
            let identity = match place {
                "spec.pools.files" => Some("path"),
                "spec.containerd.registries" => Some("host"),
                OWN_OBJECTS => Some("kind"),
                _ => None,
            };
            for (index, item) in items.iter_mut().enumerate() {
                let name = identity.and_then(|key| item[key].as_str()).map(|name| format!("[{name}]"));
                each_leaf(item, &format!("{field}[{index}]"), &format!("{place}{}", name.unwrap_or_default()), visit);
            }
        }
        Value::Object(entries) => {
            for (key, entry) in entries {
                let within = if (place, key.as_str()) == ("spec", "controlPlane") { "pools" } else { key };
                each_leaf(entry, &format!("{field}.{key}"), &format!("{place}.{within}"), visit);
            }
        }
        _ => visit(field, place, value),
    }
}

fn each_secret(value: &mut Value, field: &str, visit: &mut impl FnMut(&str, &str, &mut Value)) {
    each_leaf(value, field, field, &mut |field, place, value| {
        if may_be_secret(place, value) {
            visit(field, place, value);
        }
    });
}

/// Replaces each secret of a spec in JSON with a reference that is only good for telling whether two are the same.
pub(super) fn blur(spec: &mut Value) {
    each_secret(spec, "spec", &mut |_, _, value| *value = reference(value));
}

fn reference(what: &impl serde::Serialize) -> Value {
    format!("{PREFIX}{}", &digest(what)[..DIGITS]).into()
}

/// Makes the references of one manifest. Without the key, a reference is no help in guessing its value.
struct References<'a> {
    key: &'a Secret,
    /// All of `infrastructure` but its secrets.
    platform: Value,
}

impl<'a> References<'a> {
    fn new(key: &'a Secret, spec: &Value) -> Self {
        let (mut platform, field) = (spec["infrastructure"].clone(), "spec.infrastructure");
        each_secret(&mut platform, field, &mut |_, _, value| *value = Value::Null);
        Self { key, platform }
    }

    /// It is good only in the same place, or whoever may apply could have a platform's password written to a
    /// node. That password is also tied to the driver's other settings, or it could be sent to another server.
    fn to(&self, place: &str, value: &Value) -> Value {
        let platform = place.starts_with("spec.infrastructure.").then_some(&self.platform);
        reference(&(self.key, place, platform, value))
    }
}

/// Puts a reference in the place of each secret of a spec in JSON, which still has its defaults.
pub(super) fn conceal(spec: &mut Value, key: &Secret) {
    let references = References::new(key, spec);
    each_secret(spec, "spec", &mut |_, place, value| *value = references.to(place, value));
}

/// Puts back what each reference stands for, from specs that the cluster has had.
pub fn resolve<'a>(
    manifest: &mut Manifest,
    key: &Secret,
    stored: impl Iterator<Item = &'a Spec>,
) -> Result<(), Vec<Fault>> {
    let (mut spec, mut wanted) = (json!(manifest.spec), HashMap::new());
    each_secret(&mut spec, "spec", &mut |_, _, value| {
        if value.as_str().is_some_and(|text| is_reference(text.as_bytes())) {
            wanted.insert(value.clone(), None);
        }
    });
    if wanted.is_empty() {
        return Ok(());
    }
    for mut stored in stored.map(|spec| json!(spec)) {
        let references = References::new(key, &stored);
        each_secret(&mut stored, "spec", &mut |_, place, value| {
            wanted.entry(references.to(place, value)).and_modify(|found| *found = Some(value.take()));
        });
        if wanted.values().all(Option::is_some) {
            break;
        }
    }

    let (references, mut faults) = (References::new(key, &spec), Vec::new());
    each_secret(&mut spec, "spec", &mut |field, place, value| {
        match wanted.get(value) {
        None => {}
        Some(Some(found)) if references.to(place, found) == *value => *value = found.clone(),
        Some(Some(_)) => faults.push(Fault::new(
            field,
            "this reference is for another field, or for other settings of the driver\nhelp: give the value itself",
        )),
        Some(None) => faults.push(Fault::new(
            field,
            "this cluster's history has no value for this reference\nhelp: give the value itself, or take the reference from `slipway get`; before a takeover, from `slipway import` under this name, and keep asFound",
        )),
    }
    });
    if !faults.is_empty() {
        return Err(faults);
    }
    manifest.spec =
        serde_json::from_value(spec).map_err(|_| vec![Fault::new("spec", "a stored value does not fit")])?;
    Ok(())
}

/// Replaces each secret that is given in the clear, so that a plan cannot confirm a guess at one. Only what people keep
/// in a repository is spared: scripts, user data, patches, and files that have always been for all to read.
pub fn discard_credentials<'a>(spec: &mut Spec, stored: impl Iterator<Item = &'a Spec>) {
    let private_files = |spec: &Spec| {
        let files = spec.all_pools().flat_map(|(_, pool)| &pool.files);
        let private = files.filter(|file| file.permissions.is_some_and(|mode| mode.bits() & OTHERS_READ == 0));
        Vec::from_iter(private.map(|file| format!("spec.pools.files[{}].content", file.path)))
    };
    let private: HashSet<String> = stored.flat_map(private_files).chain(private_files(spec)).collect();
    let mut given = json!(spec);
    each_secret(&mut given, "spec", &mut |_, place, value| {
        let is_spared =
            place.starts_with("spec.pools.") && !place.starts_with("spec.pools.volumes.") && !private.contains(place);
        if !is_spared && !value.as_str().is_some_and(resembles_reference) {
            *value = "what a viewer has given".into();
        }
    });
    *spec = serde_json::from_value(given).expect("each of those fields takes any text");
}
