//! Reads one config, of any spec, into the shape of spec 3.

use serde::de::IgnoredAny;

use super::{config::Config, upgrade::upgrade, versions};
use crate::{
    document::{Fault, Node, Position},
    userdata::lowering::located,
};

/// Values in one config. Its typed form is far larger than its text.
const MOST_VALUES: usize = 50_000;

pub struct Document {
    pub config: Config,
    pub root: Node,
    pub warnings: Vec<Fault>,
}

pub fn read(text: &str) -> Result<Document, Vec<Fault>> {
    let mut root = parse(text.strip_prefix('\u{feff}').unwrap_or(text)).map_err(|fault| vec![fault])?;
    let version = versions::version(&root).map_err(|fault| vec![root.locate(fault)])?;
    let mut warnings = versions::remove_foreign_keys(&mut root, version);
    let unknown = |path: serde_ignored::Path| warnings.push(Fault::new(field(&path), versions::UNKNOWN));
    let mut config: Config = root.placed(serde_ignored::deserialize(&root, unknown)).map_err(|fault| vec![fault])?;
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
            return Err(Fault { position, ..Fault::new("", format!("not valid JSON: {cause}")) });
        }
    }
    let root = Node::parse(text)?;
    match count(&root) > MOST_VALUES {
        true => Err(Fault::new("", format!("the config passes the limit of {MOST_VALUES} values"))),
        false => Ok(root),
    }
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
