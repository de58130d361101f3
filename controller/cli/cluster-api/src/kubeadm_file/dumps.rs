//! Takes kubeadm's documents out of the ConfigMaps that a cluster keeps them in, as kubectl prints those.

use slipway_messages::document::{Fault, Node};

use crate::{objects::listed, variables::Lines};

/// Of the ConfigMaps kubeadm-config, kubelet-config and kube-proxy.
pub const KEYS: [&str; 3] = ["ClusterConfiguration", "kubelet", "config.conf"];

pub fn is_config_map(node: &Node) -> bool {
    node.get("kind").and_then(Node::text) == Some("ConfigMap")
}

/// The text's documents, and then those in its ConfigMaps. These are read as if they followed the text's last line, and
/// `Lines` leads back to where they stand.
pub fn unpack(text: &str) -> Result<(Vec<Node>, Lines), Fault> {
    let outer = Node::parse_all(&without_description(text))?;
    let source: Vec<&str> = text.lines().collect();
    let (mut nodes, mut lines) = (Vec::from_iter(listed(&outer).cloned()), Lines((1..=source.len() + 1).collect()));
    let data = listed(&outer).filter(|node| is_config_map(node)).filter_map(|map| map.get("data")?.placed_entries());
    let mut seen = Vec::new();
    for (key, at, value) in data.flatten().filter(|(key, ..)| KEYS.contains(key)) {
        let fault = |cause: &str| Fault { position: Some(at), ..Fault::new(format!("ConfigMap data.{key}"), cause) };
        if seen.contains(&key) {
            return Err(fault("the file already has one"));
        }
        seen.push(key);
        let inner = value.text().ok_or_else(|| fault("expected text, after a `|`"))?;
        // In a quoted string, as JSON has it, the document has no lines of its own.
        let first = inner.lines().next().unwrap_or_default();
        let indent =
            source.get(at.line).and_then(|line| line.strip_suffix(first)).filter(|rest| rest.trim().is_empty());
        let mut moved = "\n".repeat(lines.0.len());
        for (line, number) in inner.lines().zip(at.line + 1..) {
            moved.extend([indent.filter(|_| line != "---").unwrap_or_default(), line, "\n"]);
            lines.0.push(if indent.is_some() { number } else { at.line });
        }
        nodes.extend(Node::parse_all(&moved).map_err(|fault| lines.restore(fault))?);
    }
    Ok((nodes, lines))
}

/// Of what `kubectl describe` prints, only the documents, each on its own lines. Any other text is kept whole.
pub fn without_description(text: &str) -> String {
    let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
    if !lines.windows(2).any(|pair| pair == ["Data", "===="]) {
        return text.into();
    }
    let (mut kept, mut is_document) = (String::new(), false);
    for (index, line) in lines.iter().enumerate() {
        let underline = lines.get(index + 1).copied().unwrap_or_default();
        if ["----", "===="].contains(&underline) || line.starts_with("Events:") {
            is_document = line.strip_suffix(':').is_some_and(|key| KEYS.contains(&key));
        } else if is_document {
            kept.push_str(if *line == "----" { "---" } else { line });
        }
        kept.push('\n');
    }
    kept
}
