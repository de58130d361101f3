//! Tells a template from a finished file, and names the variables that a template puts into scripts and files.
//!
//! `${HOME}` in a script looks the same whether it is for clusterctl or for the node's shell. So only a variable in a
//! setting makes a file a template. What `clusterctl generate` prints has none, and must not be filled a second time.

use std::collections::BTreeSet;

use slipway_messages::document::{Fault, Node, Position};

use crate::variables::Filled;

/// Fields whose text is run on a node, or written there.
const FOR_NODES: [&str; 5] =
    ["content", "additionalConfig", "bootCommands", "preKubeadmCommands", "postKubeadmCommands"];
/// Fields that hold a `${` in finished files too: for a script to fill in on the node, or in a copy of the object.
const INCONCLUSIVE: [&str; 4] = ["nodeRegistration", "annotations", "managedFields", "status"];

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Setting,
    ForNodes,
    Inconclusive,
}

/// A key or a scalar.
struct Text<'a> {
    position: Position,
    text: &'a str,
    used: Use,
}

pub enum Kind {
    Template,
    /// With a note, if it has a `${` that might be taken for a variable.
    Finished(Option<Fault>),
}

pub fn kind_of(text: &str) -> Kind {
    if !text.contains("${") {
        return Kind::Finished(None);
    }
    let Ok(documents) = Node::parse_all(text) else { return Kind::Template };
    let texts = texts(&documents);
    let mut with_variables = texts.iter().filter(|found| found.text.contains("${"));
    if with_variables.clone().any(|found| found.used == Use::Setting) {
        return Kind::Template;
    }
    let note = "no setting in this file has a variable, so it is no template, and each ${...} stays as it is written";
    Kind::Finished(with_variables.next().map(|first| Fault { position: Some(first.position), ..Fault::new("", note) }))
}

/// A note for each variable, once for each script or file that it is in. `documents` are those of the filled text.
pub fn name_variables(filled: &Filled, documents: &[Node]) -> Vec<Fault> {
    let (texts, mut named, mut notes) = (texts(documents), BTreeSet::new(), Vec::new());
    for variable in &filled.variables {
        // A value may be YAML itself, and bring whole fields with it.
        let first = texts.partition_point(|found| found.position <= variable.start).saturating_sub(1);
        let mut covered = texts[first..].iter().take_while(|found| found.position <= variable.end);
        let Some(target) = covered.find(|found| found.used == Use::ForNodes) else { continue };
        for (name, is_set) in variable.names.iter().filter(|(name, _)| named.insert((target.position, name))) {
            let value = if *is_set { "its value in your environment" } else { "its default" };
            let cause =
                format!("{value} goes into a script or a file of the nodes; write $${{{name}}} to leave it to them");
            notes.push(Fault { position: Some(variable.written_at), ..Fault::new(format!("${{{name}}}"), cause) });
        }
    }
    notes
}

/// In the order of the file. What an alias repeats comes once for each use, and last for the nodes.
fn texts(documents: &[Node]) -> Vec<Text<'_>> {
    let objects: Vec<&Node> = crate::objects::listed(documents).collect();
    let (mut texts, mut files) = (Vec::new(), BTreeSet::new());
    objects.iter().for_each(|object| find_files_from_secrets(object, &mut files));
    for object in objects {
        let is_cluster_api = text_at(object, &["apiVersion"]).contains("cluster.x-k8s.io/");
        let secret = (text_at(object, &["kind"]) == "Secret").then(|| text_at(object, &["metadata", "name"]));
        for (key, position, node) in object.placed_entries().into_iter().flatten() {
            texts.push(Text { position, text: key, used: Use::Setting });
            match secret {
                Some(name) if ["data", "stringData"].contains(&key) => {
                    for (entry, position, value) in node.placed_entries().into_iter().flatten() {
                        let is_file = files.contains(&(name, entry));
                        texts.push(Text { position, text: entry, used: Use::Setting });
                        collect_secret(value, key == "data", is_file, &mut texts);
                    }
                }
                _ if key == "status" => collect(node, Use::Inconclusive, &mut texts),
                _ if is_cluster_api || key == "metadata" => collect(node, Use::Setting, &mut texts),
                _ => collect(node, Use::Inconclusive, &mut texts),
            }
        }
    }
    texts.sort_by_key(|found| (found.position, found.used == Use::ForNodes));
    texts
}

fn collect<'a>(node: &'a Node, used: Use, texts: &mut Vec<Text<'a>>) {
    texts.extend(node.text().map(|text| Text { position: node.position(), text, used }));
    node.items().unwrap_or_default().iter().for_each(|item| collect(item, used, texts));
    for (key, position, child) in node.placed_entries().into_iter().flatten() {
        texts.push(Text { position, text: key, used });
        let used = match used {
            Use::Setting if FOR_NODES.contains(&key) => Use::ForNodes,
            Use::Setting if INCONCLUSIVE.contains(&key) => Use::Inconclusive,
            Use::Inconclusive if key.starts_with("slipway.dev/") => Use::Setting,
            inherited => inherited,
        };
        collect(child, used, texts);
    }
}

/// A password may have any characters, so only a value that is one variable and nothing else shows a template.
fn collect_secret<'a>(value: &'a Node, is_base64: bool, is_file: bool, texts: &mut Vec<Text<'a>>) {
    let text = value.text().unwrap_or_default();
    let is_variable = text.starts_with("${") && text.trim_end().ends_with('}') && text.lines().count() == 1;
    let is_setting = is_base64 || (is_variable && !is_file);
    collect(value, if is_setting { Use::Setting } else { Use::Inconclusive }, texts);
    if is_file {
        collect(value, Use::ForNodes, texts);
    }
}

/// The name and key of each Secret that a `contentFrom` selects.
fn find_files_from_secrets<'a>(node: &'a Node, files: &mut BTreeSet<(&'a str, &'a str)>) {
    let selected = node.get("contentFrom").and_then(|from| from.get("secret"));
    files.extend(selected.map(|secret| (text_at(secret, &["name"]), text_at(secret, &["key"]))));
    let values = node.placed_entries().into_iter().flatten().map(|(.., value)| value);
    values.chain(node.items().unwrap_or_default()).for_each(|child| find_files_from_secrets(child, files));
}

fn text_at<'a>(node: &'a Node, path: &[&str]) -> &'a str {
    path.iter().try_fold(node, |node, key| node.get(key)).and_then(Node::text).unwrap_or_default()
}
