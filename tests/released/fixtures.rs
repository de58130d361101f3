//! Opens the records that releases have stored. The tests of the agent and of the controller both include this file.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The records of one kind, such as `agent/identity`.
pub fn of(kind: &str) -> Vec<Value> {
    let crate_directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut places = crate_directory.ancestors().map(|above| above.join("tests/released/format-1"));
    let path = places.find(|place| place.exists()).unwrap().join(format!("{kind}.jsonl"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{kind}: {error}"));
    assert!(!text.is_empty(), "{kind} is empty");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_opens_whole<T: Serialize + DeserializeOwned>(kind: &str, record: &Value) {
    let opened: T = serde_json::from_str(&record.to_string()).unwrap_or_else(|error| panic!("{kind}: {error}"));
    assert_eq!(first_loss(record, &serde_json::to_value(opened).unwrap(), kind), None, "a value is lost or changed");
}

/// `new` may have more fields.
fn first_loss(old: &Value, new: &Value, path: &str) -> Option<String> {
    match (old, new) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().find_map(|(name, old)| first_loss(old, &new[name], &format!("{path}.{name}")))
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).find_map(|(old, new)| first_loss(old, new, &format!("{path}[]")))
        }
        _ => (old != new).then(|| path.into()),
    }
}

#[test]
fn a_lost_value_is_noticed_and_a_new_field_is_not() {
    let old = serde_json::json!({"a": [{"b": 1}]});
    assert_eq!(first_loss(&old, &serde_json::json!({"a": [{"b": 1, "c": 2}]}), ""), None);
    assert_eq!(first_loss(&old, &serde_json::json!({"a": [{"c": 1}]}), "").unwrap(), ".a[].b");
}
