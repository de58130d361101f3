//! What is said about an imported cluster, and how nodes that differ come to one pool's settings.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::Serialize;
use serde_json::{Value, json};
use slipway_messages::{
    inspection::File,
    paths,
    values::{NodeName, shorten},
};

use crate::words::some_of;

/// None of it holds a value from a node's files, since a viewer may read it in a plan.
#[derive(Clone, Default)]
pub struct Remarks {
    /// What keeps the cluster from being taken over.
    pub obstacles: Vec<String>,
    /// What the manifest cannot say, and a conversion would change.
    pub losses: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    Obstacle,
    Loss,
    Note,
}

/// Remarks as they come up, with the nodes that each is true of.
#[derive(Default)]
pub struct RemarkList(BTreeMap<(Weight, String), Vec<String>>);

impl RemarkList {
    pub fn add(&mut self, weight: Weight, text: impl Into<String>) {
        self.0.entry((weight, text.into())).or_default();
    }

    pub fn on(&mut self, node: impl ToString, weight: Weight, text: impl Into<String>) {
        let (nodes, node) = (self.0.entry((weight, text.into())).or_default(), node.to_string());
        if nodes.last() != Some(&node) {
            nodes.push(node);
        }
    }

    pub fn has_obstacles(&self) -> bool {
        self.0.keys().any(|(weight, _)| *weight == Weight::Obstacle)
    }

    pub fn into_remarks(self) -> Remarks {
        const MAX_LENGTH: usize = 1000;
        let mut remarks = Remarks::default();
        for ((weight, text), nodes) in self.0 {
            let list = match weight {
                Weight::Obstacle => &mut remarks.obstacles,
                Weight::Loss => &mut remarks.losses,
                Weight::Note => &mut remarks.notes,
            };
            let text = shorten(&text, MAX_LENGTH);
            list.push(if nodes.is_empty() { text } else { format!("{}: {text}", some_of(&nodes)) });
        }
        remarks
    }
}

/// Settings of one kind, by name, as one node has them.
pub struct Held<'a, V> {
    pub node: &'a NodeName,
    pub address: IpAddr,
    pub settings: BTreeMap<String, V>,
}

/// What any of the nodes has, with the value that most of them have. `spell` puts a setting's name in words.
pub fn agree<V: Clone + PartialEq + Serialize>(
    all: &[Held<V>],
    spell: impl Fn(&str) -> String,
    remarks: &mut RemarkList,
) -> BTreeMap<String, V> {
    let mut by_name = BTreeMap::<&String, Vec<(&Held<V>, &V)>>::new();
    for held in all {
        held.settings.iter().for_each(|(name, value)| by_name.entry(name).or_default().push((held, value)));
    }
    let mut agreed = BTreeMap::new();
    for (name, holders) in by_name {
        let is_shared = holders.len() == all.len() && holders.iter().all(|(_, value)| *value == holders[0].1);
        // A lone node's address may also be the cluster's, as in the issuer of its tokens.
        let is_own =
            !is_shared || (all.len() == 1 && ["listen", "bind", "advertise"].iter().any(|word| name.contains(word)));
        if is_own && holders.iter().any(|(held, value)| names(&json!(value), held.address)) {
            let text = format!("{} names the node's own address, and a pool has one value for all", spell(name));
            holders.iter().for_each(|(held, _)| remarks.on(held.node, Weight::Loss, &text));
            continue;
        }
        let count = |value: &V| if is_shared { 0 } else { holders.iter().filter(|(_, other)| *other == value).count() };
        let chosen = holders.iter().rev().map(|(_, value)| *value).max_by_key(|value| count(value));
        for held in all {
            match held.settings.get(name) {
                own if own == chosen => {}
                Some(_) => {
                    remarks.on(held.node, Weight::Loss, format!("{} differs from that of its pool", spell(name)))
                }
                None => remarks.on(
                    held.node,
                    Weight::Loss,
                    format!("{} is missing, unlike on others of its pool", spell(name)),
                ),
            }
        }
        agreed.extend(chosen.map(|value| (name.clone(), value.clone())));
    }
    agreed
}

/// Those that every node of the pool could have. The rest stay where they are, and no node's is written over another's.
pub fn agree_on_files(all: &[Held<File>], remarks: &mut RemarkList) -> BTreeMap<String, File> {
    let mut agreed = BTreeMap::new();
    for path in BTreeSet::from_iter(all.iter().flat_map(|held| held.settings.keys())) {
        let holders: Vec<_> = all.iter().filter_map(|held| Some((held, held.settings.get(path)?))).collect();
        let is_alike = holders.iter().all(|(_, file)| *file == holders[0].1);
        let is_own = holders.iter().all(|(held, file)| {
            let text = String::from_utf8_lossy(file.contents.bytes());
            let mut words = text.split(|c: char| !c.is_alphanumeric() && !"-.".contains(c));
            words.any(|word| word == held.node.as_str()) || names(&json!(text), held.address)
        });
        // Any other file does nothing until a flag names it.
        let is_a_stray_pod = path.starts_with(paths::MANIFEST_DIR) && holders.len() < all.len();
        if is_alike && !is_a_stray_pod && !(is_own && holders.len() == 1) {
            agreed.insert(path.clone(), holders[0].1.clone());
        } else {
            let text = format!("{path} is this node's own, and is left as it is; a new node gets none");
            holders.iter().for_each(|(held, _)| remarks.on(held.node, Weight::Note, &text));
        }
    }
    agreed
}

fn names(value: &Value, address: IpAddr) -> bool {
    let is_part = |c: char| c.is_ascii_hexdigit() || c == '.' || (c == ':' && address.is_ipv6());
    value.to_string().split(|c| !is_part(c)).any(|word| word.parse() == Ok(address))
}

/// The merge patch that makes `found` of `rendered`. Null stands for what is absent, and none for no difference.
pub fn difference(rendered: &Value, found: &Value) -> Option<Value> {
    match (rendered, found) {
        _ if rendered == found => None,
        (Value::Object(before), Value::Object(after)) => {
            let keys = before.keys().chain(after.keys());
            let changed = keys.filter_map(|key| Some((key.clone(), difference(&rendered[key], &found[key])?)));
            let changed: serde_json::Map<_, _> = changed.collect();
            (!changed.is_empty()).then(|| changed.into())
        }
        _ => Some(found.clone()),
    }
}
