//! The edits of Terway's map of zones.

use slipway_drivers::alibaba::terway::{with_zone, without_zone};

use crate::*;

fn conf(vswitches: Value) -> Value {
    json!({"version": "1", "max_pool_size": 5, "access_secret": "hunter2", "vswitches": vswitches})
}

fn read(edited: Result<Option<String>>) -> Option<Value> {
    edited.unwrap().map(|text| serde_json::from_str(&text).unwrap())
}

#[test]
fn gains_and_loses_one_key_and_nothing_else() {
    let (before, after) = (conf(json!({"a": ["v1", "v2"]})), conf(json!({"a": ["v1", "v2"], "b": ["v3"]})));
    assert_eq!(read(with_zone(&before.to_string(), "b", "v3")), Some(after.clone()));
    assert_eq!(read(with_zone(&after.to_string(), "b", "v3")), None);
    assert_eq!(read(without_zone(&after.to_string(), "b", "v3")), Some(before.clone()));
    assert_eq!(read(without_zone(&before.to_string(), "b", "v3")), None);
}

#[test]
fn takes_no_other_vswitch_from_a_zone() {
    let text = conf(json!({"a": ["v1", "v2"]})).to_string();
    fails(with_zone(&text, "a", "v3"), "Terway has v1, v2 for a already");
    assert_eq!(read(without_zone(&text, "a", "v2")), Some(conf(json!({"a": ["v1"]}))));
}

#[test]
fn refuses_what_it_cannot_read_without_quoting_it() {
    for (text, words) in [
        ("{\"access_secret\": hunter2".into(), "is not JSON"),
        (conf(json!("hunter2")).to_string(), "has no map of vswitches"),
        (conf(json!({"b": "hunter2"})).to_string(), "vswitches.b is not a list"),
    ] {
        assert!(!fails(with_zone(&text, "b", "v3"), words).contains("hunter2"));
    }
}
