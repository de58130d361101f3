//! The manifest of an ACK cluster's zones, as a file.

use std::path::{Path, PathBuf};

use slipway_messages::document::{self, Fault, Node, Survey};
use slipway_model::{
    alibaba_ack::{KIND, Manifest},
    infrastructure::Provider,
};

/// A valid manifest with its secrets read in, and the means to point into its text.
pub struct AckFile {
    pub manifest: Manifest,
    pub path: PathBuf,
    tree: Node,
}

impl AckFile {
    /// None if the file is of another kind. The error holds one line for each fault.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Option<Self>, Vec<String>> {
        let tree = document::decode(bytes).and_then(|text| Node::parse(&text)).ok();
        let is_meant = |kind: &str| kind.eq_ignore_ascii_case(KIND);
        let Some(tree) = tree.filter(|tree| tree.get("kind").and_then(Node::text).is_some_and(is_meant)) else {
            return Ok(None);
        };
        let (manifest, survey) = Survey::of::<Manifest>(&tree, &[]);
        let mut manifest = manifest.ok_or_else(|| super::lines(path, survey.faults.clone()))?;
        let mut faults = read_in(&mut manifest, path.parent().unwrap_or(Path::new("")));
        let is_told = |fault: &Fault| faults.iter().any(|unread| unread.field.starts_with(&fault.field));
        faults.extend(Vec::from_iter(manifest.faults().into_iter().filter(|fault| !is_told(fault))));
        let located = survey.confirm(faults).into_iter().map(|fault| tree.locate(Fault { position: None, ..fault }));
        let faults = Vec::from_iter(located.chain(survey.faults));
        let file = Self { manifest, path: path.into(), tree };
        if faults.is_empty() { Ok(Some(file)) } else { Err(super::lines(path, faults)) }
    }

    pub fn describe(&self, faults: Vec<Fault>) -> Vec<String> {
        let locate = |fault| self.tree.locate(Fault { position: None, ..fault });
        super::lines(&self.path, faults.into_iter().map(locate).collect())
    }
}

/// Fills in `fromFile` and `fromEnv`.
fn read_in(manifest: &mut Manifest, directory: &Path) -> Vec<Fault> {
    let sources = manifest.spec.alibaba.sources().into_iter();
    let faults =
        sources.filter_map(|(field, source)| Some(super::sources::resolve(source, directory).err()?.under(&field)));
    faults.map(|fault| fault.under("spec.alibaba")).collect()
}
