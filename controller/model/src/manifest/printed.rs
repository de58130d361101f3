//! A manifest as it is given back: without what is a default, and with references for its secrets.

use std::sync::LazyLock;

use serde_json::{Value, json};
use slipway_messages::values::{Name, Secret};

use super::{Manifest, Spec, concealed};

static SCHEMA: LazyLock<Value> = LazyLock::new(|| super::schema::<Manifest>().to_value());

/// With no key, the secrets are in it.
pub fn printed(name: &Name, spec: &Spec, key: Option<&Secret>) -> Value {
    let mut spec = json!(spec);
    if let Some(key) = key {
        concealed::conceal(&mut spec, key);
    }
    drop_defaults(&mut spec);
    json!({"apiVersion": "slipway.dev/v1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec})
}

pub(super) fn drop_defaults(spec: &mut Value) {
    prune(spec, &SCHEMA["properties"]["spec"]);
}

/// The schema itself, and each that it is made of.
fn forms(schema: &'static Value) -> Vec<&'static Value> {
    let named = schema["$ref"].as_str().and_then(|path| SCHEMA.pointer(path.strip_prefix('#')?));
    let parts = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    [schema].into_iter().chain(named.into_iter().chain(parts).flat_map(forms)).collect()
}

/// Only the manifest's own fields are dropped. In Kubernetes's settings and a chart's values, even a null means something.
fn prune(value: &mut Value, schema: &'static Value) {
    let forms = forms(schema);
    let find = |look: &dyn Fn(&'static Value) -> Option<&'static Value>| forms.iter().find_map(|form| look(form));
    match value {
        Value::Array(items) => {
            if let Some(schema) = find(&|form| form.get("items")) {
                items.iter_mut().for_each(|item| prune(item, schema));
            }
        }
        Value::Object(entries) => entries.retain(|key, entry| {
            if let Some(field) = find(&|form| form["properties"].get(key)) {
                if entry.is_null() || field.get("default") == Some(entry) {
                    return false;
                }
                prune(entry, field);
            } else if let Some(schema) = find(&|form| form.get("additionalProperties")) {
                prune(entry, schema);
            }
            true
        }),
        _ => {}
    }
}
