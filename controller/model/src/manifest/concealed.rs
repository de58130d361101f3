//! Which values of a manifest may be secret, and the references that stand for them.

use std::collections::HashMap;

use serde_json::{Value, json};
use slipway_messages::{
    document::Fault,
    values::{Secret, digest},
};

use super::{Manifest, Spec, sources::places};

const PREFIX: &str = "stored:";
const DIGITS: usize = 32;
const OTHERS_READ: u32 = 0o004;

pub fn is_reference(text: &[u8]) -> bool {
    text.strip_prefix(PREFIX.as_bytes()).is_some_and(|id| id.len() == DIGITS && id.iter().all(u8::is_ascii_hexdigit))
}

/// `place` is a field with no indices, such as `spec.pools.files.content`.
fn may_be_secret(place: &str, value: &Value) -> bool {
    let is_ca = place.ends_with(".ca.content") || place == "spec.trustedCAs.content";
    let is_free_form = place.starts_with("spec.addons.chartValues.")
        || ["data", "stringData"]
            .iter()
            .any(|key| place.starts_with(&format!("spec.addons.definition.spec.objects.{key}.")));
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

/// Visits each with its field and its place.
fn each_secret(value: &mut Value, field: &str, place: &str, visit: &mut impl FnMut(&str, &str, &mut Value)) {
    match value {
        _ if may_be_secret(place, value) => visit(field, place, value),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                each_secret(item, &format!("{field}[{index}]"), place, visit);
            }
        }
        Value::Object(entries) => {
            for (key, entry) in entries {
                each_secret(entry, &format!("{field}.{key}"), &format!("{place}.{key}"), visit);
            }
        }
        _ => {}
    }
}

/// Replaces each secret of a spec in JSON with a reference that is only good for telling whether two are the same.
pub(super) fn blur(spec: &mut Value) {
    each_secret(spec, "spec", "spec", &mut |_, _, value| *value = reference(value));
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
        each_secret(&mut platform, field, field, &mut |_, _, value| *value = Value::Null);
        Self { key, platform }
    }

    /// It is good only in the same kind of place, or whoever may apply could have a platform's password written to a
    /// node. That password is also tied to the driver's other settings, or it could be sent to another server.
    fn to(&self, place: &str, value: &Value) -> Value {
        let platform = place.starts_with("spec.infrastructure.").then_some(&self.platform);
        reference(&(self.key, place.replace("spec.controlPlane.", "spec.pools."), platform, value))
    }
}

/// Puts a reference in the place of each secret of a spec in JSON, which still has its defaults.
pub(super) fn conceal(spec: &mut Value, key: &Secret) {
    let references = References::new(key, spec);
    each_secret(spec, "spec", "spec", &mut |_, place, value| *value = references.to(place, value));
}

/// Puts back what each reference stands for, from specs that the cluster has had.
pub fn resolve<'a>(
    manifest: &mut Manifest,
    key: &Secret,
    stored: impl Iterator<Item = &'a Spec>,
) -> Result<(), Vec<Fault>> {
    let (mut spec, mut wanted) = (json!(manifest.spec), HashMap::new());
    each_secret(&mut spec, "spec", "spec", &mut |_, _, value| {
        if value.as_str().is_some_and(|text| is_reference(text.as_bytes())) {
            wanted.insert(value.clone(), None);
        }
    });
    if wanted.is_empty() {
        return Ok(());
    }
    for mut stored in stored.map(|spec| json!(spec)) {
        let references = References::new(key, &stored);
        each_secret(&mut stored, "spec", "spec", &mut |_, place, value| {
            wanted.entry(references.to(place, value)).and_modify(|found| *found = Some(value.take()));
        });
        if wanted.values().all(Option::is_some) {
            break;
        }
    }

    let (references, mut faults) = (References::new(key, &spec), Vec::new());
    each_secret(&mut spec, "spec", "spec", &mut |field, place, value| {
        match wanted.get(value) {
        None => {}
        Some(Some(found)) if references.to(place, found) == *value => *value = found.clone(),
        Some(Some(_)) => faults.push(Fault::new(
            field,
            "this reference is for another kind of field, or for other settings of the driver\nhelp: give the value itself",
        )),
        Some(None) => faults.push(Fault::new(
            field,
            "this cluster's history has no value for this reference\nhelp: give the value itself, or take the reference from `slipway get`",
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

/// Replaces each password, key and private file that is given in the clear, so that a plan cannot confirm a guess at one.
pub fn discard_credentials(spec: &mut Spec) {
    let mut private_files = Vec::new();
    for (field, pool) in spec.all_pools() {
        let private = pool
            .files
            .iter()
            .enumerate()
            .filter(|(_, file)| file.permissions.is_some_and(|mode| mode.bits() & OTHERS_READ == 0));
        private_files.extend(private.map(|(index, _)| format!("{field}.files[{index}]")));
    }
    for place in places(spec) {
        let field = &place.field;
        let is_credential = field.ends_with(".password")
            || field.ends_with(".luks.key")
            || field.contains(".secrets.")
            || (field.starts_with("spec.infrastructure.") && !field.ends_with(".ca"))
            || private_files.contains(field);
        if is_credential && place.content.as_ref().is_some_and(|given| !is_reference(given.bytes())) {
            *place.content = Some("what a viewer has given".into());
        }
    }
}
