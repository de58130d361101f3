//! A three-way merge of Kubernetes objects: the changes from `old` to `new`, made to `live`.

use serde_json::{Map, Value};
use slipway_messages::{document::Node, inspection::items};

/// Who has a field that both have changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Winner {
    Live,
    New,
}

/// The key of kube-proxy's ConfigMap whose text is itself an object.
const EMBEDDED: &str = "config.conf";

/// Null stands for a field that is absent.
pub fn merge(old: &Value, new: &Value, live: &Value, winner: Winner) -> Value {
    let each = |is_so: fn(&Value) -> bool| is_so(live) && [old, new].iter().all(|side| is_so(side) || side.is_null());
    if old == new {
        live.clone()
    } else if live == old {
        new.clone()
    } else if each(Value::is_object) {
        maps(old, new, live, winner)
    } else if each(Value::is_array) {
        lists(items(old), items(new), items(live), winner).into()
    } else {
        if winner == Winner::New { new } else { live }.clone()
    }
}

fn maps(old: &Value, new: &Value, live: &Value, winner: Winner) -> Value {
    let mut merged: Map<_, _> = live.as_object().cloned().unwrap_or_default();
    for key in [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys) {
        let sides = [old, new, live].map(|side| &side[key]);
        let embedded = if key == EMBEDDED { texts(sides, winner) } else { None };
        match embedded.unwrap_or_else(|| merge(sides[0], sides[1], sides[2], winner)) {
            Value::Null if sides[2].is_null() => None,
            Value::Null => merged.remove(key),
            value => merged.insert(key.clone(), value),
        };
    }
    if merged.is_empty() && new.is_null() { Value::Null } else { merged.into() }
}

/// An item with no name is known only by all that it is.
fn counterpart<'a>(item: &Value, list: &'a [Value]) -> Option<&'a Value> {
    let identity = |item: &Value| item.get("mountPath").or(item.get("name")).unwrap_or(item).clone();
    list.iter().find(|other| identity(other) == identity(item))
}

fn lists(old: &[Value], new: &[Value], live: &[Value], winner: Winner) -> Vec<Value> {
    let added = new.iter().filter(|item| counterpart(item, live).is_none());
    let merged = live.iter().map(|item| (item, item)).chain(added.map(|item| (item, &Value::Null)));
    let merged = merged.filter_map(|(item, in_live)| match (counterpart(item, old), counterpart(item, new)) {
        // What is left of an item without its name would be refused.
        (Some(_), None) => None,
        (old, new) => Some(merge(old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null), in_live, winner)),
    });
    merged.filter(|item| !item.is_null()).collect()
}

/// None if one of them is not YAML.
fn texts(sides: [&Value; 3], winner: Winner) -> Option<Value> {
    let parse = |text: &str| Node::parse(text).and_then(|tree| tree.read::<Value>()).ok();
    let [old, new, live] = sides.map(|side| parse(side.as_str()?));
    let (old, new, live) = (old?, new?, live?);
    Some(match merge(&old, &new, &live, winner) {
        merged if merged == live => sides[2].clone(),
        merged if merged == new => sides[1].clone(),
        merged => serde_saphyr::to_string(&merged).ok()?.into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keeps_what_was_added_changed_or_removed_by_hand() {
        let old = json!({"containers": [{"name": "c", "image": "1", "limit": 1, "cpu": 1, "args": ["-a"]}], "gone": {"a": 1}});
        let new = json!({"containers": [{"name": "c", "image": "2", "limit": 1, "cpu": 1, "args": ["-b"]}]});
        let own = |image, first| json!({"name": "c", "image": image, "limit": 9, "args": first});
        let live = json!({"containers": [{"name": "sidecar"}, own("1", ["-a", "-mine"])], "gone": {"a": 1, "mine": 1}});
        let expected = json!({"containers": [{"name": "sidecar"}, own("2", ["-mine", "-b"])], "gone": {"mine": 1}});
        assert_eq!(merge(&old, &new, &live, Winner::New), expected);
    }

    #[test]
    fn a_field_that_both_changed_goes_to_the_winner() {
        let [old, new, live] = [json!({"a": 1, "b": 1}), json!({"a": 2, "b": 2}), json!({"a": 3})];
        assert_eq!([Winner::New, Winner::Live].map(|winner| merge(&old, &new, &live, winner)), [new, live]);
    }

    #[test]
    fn the_settings_of_kube_proxy_are_merged_one_by_one() {
        let config = |mode: &str, period: &str| json!({EMBEDDED: format!("mode: {mode}\nmax: null\nport: \"\"\nperiod: {period}")});
        let merged = merge(&config("ipvs", "0s"), &config("nftables", "0s"), &config("ipvs", "9s"), Winner::New);
        let merged: Value = Node::parse(merged[EMBEDDED].as_str().unwrap()).unwrap().read().unwrap();
        assert_eq!(merged, json!({"mode": "nftables", "max": null, "port": "", "period": "9s"}));
    }
}
