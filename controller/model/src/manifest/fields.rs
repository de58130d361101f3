//! A manifest as a flat list of fields, for comparing one with another.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_messages::values::shorten;

use super::{Spec, concealed, printed};

const SECRET: &str = "(secret)";
/// What an item of a list is known by, so that one which is put in changes no other.
const IDENTITIES: [&str; 7] = ["path", "mountPath", "name", "hostname", "host", "key", "target"];

/// Those that are not at their defaults, as in `spec.pools[workers].files[/etc/motd].content`. It holds no secret.
pub struct Fields(BTreeMap<String, Value>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    /// The items of a list go by their names or paths.
    pub field: String,
    /// Here and below: unset for the default, and `(secret)` for what may be one.
    pub old: Option<Value>,
    pub new: Option<Value>,
}

impl Fields {
    pub fn of(spec: &Spec) -> Self {
        let (mut spec, mut fields) = (json!(spec), Self(BTreeMap::new()));
        concealed::blur(&mut spec);
        printed::drop_defaults(&mut spec);
        fields.add("spec".into(), spec);
        fields
    }

    fn add(&mut self, field: String, value: Value) {
        match value {
            Value::Object(entries) if !entries.is_empty() => {
                entries.into_iter().for_each(|(key, entry)| self.add(format!("{field}.{key}"), entry));
            }
            Value::Array(items) if items.iter().any(|item| item.is_object() || item.is_array() || is_secret(item)) => {
                let identity = IDENTITIES.into_iter().find(|key| {
                    let names = items.iter().map(|item| &item[key]).filter(|name| !is_secret(name));
                    names.filter_map(Value::as_str).collect::<BTreeSet<_>>().len() == items.len()
                });
                for (index, mut item) in items.into_iter().enumerate() {
                    match identity.and_then(|key| item.as_object_mut()?.remove(key)) {
                        Some(Value::String(name)) => self.add(format!("{field}[{name}]"), item),
                        _ => self.add(format!("{field}[{index}]"), item),
                    }
                }
            }
            _ => drop(self.0.insert(field, value)),
        }
    }

    pub fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field)
    }

    pub fn changes_to(&self, new: &Self) -> Vec<FieldChange> {
        let shown = |value: &Value| if is_secret(value) { SECRET.into() } else { value.clone() };
        let all: BTreeSet<&String> = self.0.keys().chain(new.0.keys()).collect();
        let changes = all.into_iter().filter(|field| self.get(field) != new.get(field)).map(|field| FieldChange {
            field: field.clone(),
            old: self.get(field).map(shown),
            new: new.get(field).map(shown),
        });
        changes.collect()
    }
}

fn is_secret(value: &Value) -> bool {
    value.as_str().is_some_and(|text| concealed::is_reference(text.as_bytes()))
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |value: &Value| match value {
            Value::String(text) if !text.is_empty() && !text.contains(char::is_whitespace) => shorten(text, 200),
            other => shorten(&other.to_string(), 200),
        };
        match (&self.old, &self.new) {
            (Some(old), Some(new)) if old == SECRET && new == SECRET => write!(f, "~ {}: {SECRET}", self.field),
            (Some(old), Some(new)) => write!(f, "~ {}: {} -> {}", self.field, spell(old), spell(new)),
            (None, Some(new)) => write!(f, "+ {}: {}", self.field, spell(new)),
            (Some(old), None) => write!(f, "- {}: {}", self.field, spell(old)),
            (None, None) => Ok(()),
        }
    }
}
