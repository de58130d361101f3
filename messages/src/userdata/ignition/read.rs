//! Reads one config, of any spec, into the shape of spec 3.

use serde::de::IgnoredAny;

use super::{config::Config, modes, upgrade::upgrade, versions};
use crate::{
    document::{Fault, Node, Position},
    userdata::lowering::located,
};

/// In a config and all that it includes. Their typed form is far larger than their text.
const MOST_VALUES: usize = 50_000;

pub struct Document {
    pub config: Config,
    pub root: Node,
    pub warnings: Vec<Fault>,
}

/// Adds to `values`, the count of those read so far.
pub fn read(text: &str, values: &mut usize) -> Result<Document, Vec<Fault>> {
    let mut root = parse(text.strip_prefix('\u{feff}').unwrap_or(text)).map_err(|fault| vec![fault])?;
    *values += count(&root);
    if *values > MOST_VALUES {
        return Err(vec![Fault::new("", format!("the configs pass the limit of {MOST_VALUES} values"))]);
    }
    let version = versions::version(&root).map_err(|fault| vec![root.locate(fault)])?;
    let mut warnings = versions::remove_foreign_keys(&mut root, version);
    let unknown = |path: serde_ignored::Path| warnings.push(Fault::new(field(&path), versions::UNKNOWN));
    let mut config: Config = root.placed(serde_ignored::deserialize(&root, unknown)).map_err(|fault| vec![fault])?;
    modes::drop_special_bits(&mut config, &mut warnings).map_err(|fault| vec![root.locate(fault)])?;
    if config.is_spec_2() {
        upgrade(&mut config, &mut warnings).map_err(|fault| vec![root.locate(fault)])?;
    }
    Ok(Document { config, warnings: located(&root, warnings), root })
}

fn parse(text: &str) -> Result<Node, Fault> {
    // As YAML, broken JSON could be read as something else. A mode such as 0644 is the one slip that is let through.
    if let (true, Err(error)) = (text.trim_start().starts_with(['{', '/']), serde_json::from_str::<IgnoredAny>(text)) {
        let cause = error.to_string();
        let cause = cause.split(" at line ").next().unwrap_or_default();
        if cause != "invalid number" {
            let position = Some(Position { line: error.line(), column: error.column() });
            let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            let cause = match line.as_bytes().get(error.column().saturating_sub(1)) {
                Some(b'/' | b'#') => "it has no comments",
                Some(b'}' | b']') if ["key must be a string", "expected value"].contains(&cause) => {
                    "a trailing comma, or a missing value"
                }
                _ => cause,
            };
            return Err(Fault { position, ..Fault::new("", format!("not valid JSON: {cause}")) });
        }
    }
    Node::parse(text)
}

fn count(node: &Node) -> usize {
    let values = node.entries().into_iter().flatten().map(|(_, value)| value);
    1 + values.chain(node.items().unwrap_or_default()).map(count).sum::<usize>()
}

fn field(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path::*;
    match path {
        Root => String::new(),
        Seq { parent, index } => format!("{}[{index}]", field(parent)),
        Map { parent: Root, key } => key.clone(),
        Map { parent, key } => format!("{}.{key}", field(parent)),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => field(parent),
    }
}
