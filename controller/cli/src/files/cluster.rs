//! A cluster's manifest, as a file.

use std::path::{Path, PathBuf};

use slipway_cluster_api::{Conversion, Options};
use slipway_messages::document::{self, Fault};
use slipway_model::manifest::{Manifest, sources::spare_references};

use super::{input::Input, lines, sources};

/// A valid manifest with its files and variables read in, and the means to point into its text.
pub struct ManifestFile {
    pub manifest: Manifest,
    pub warnings: Vec<String>,
    /// The fields of a converted file that have no effect, or another than they have in Cluster API or kubeadm.
    pub notes: Vec<String>,
    pub path: PathBuf,
    input: Input,
}

impl ManifestFile {
    /// The error holds one line for each fault.
    pub fn parse(path: &Path, bytes: &[u8], options: &Options) -> Result<Self, Vec<String>> {
        let text = document::decode(bytes).map_err(|fault| lines(path, vec![fault]))?;
        let (manifest, input) = Input::read(&text, options).map_err(|faults| lines(path, faults))?;
        let mut file = Self { manifest, warnings: Vec::new(), notes: Vec::new(), path: path.into(), input };

        let directory = path.parent().unwrap_or(Path::new(""));
        let mut unread = sources::read_in(&mut file.manifest.spec, directory);
        unread.extend(super::addon::read_in_selections(&mut file.manifest.spec.addons, directory));
        let flattened = sources::flatten(&mut file.manifest.spec);
        unread.extend(flattened.faults);
        let mut findings = slipway_addons::validate(&file.manifest);
        findings.warnings.extend(flattened.warnings);
        findings.faults.retain(|fault| !unread.iter().any(|unread| unread.field.starts_with(&fault.field)));
        spare_references(&mut file.manifest.spec, &mut findings.faults);
        spare_references(&mut file.manifest.spec, &mut findings.warnings);
        findings.faults.extend(unread);
        let mut faults = file.input.faults().to_vec();
        faults.extend(file.input.locate(findings.faults));
        if !faults.is_empty() {
            return Err(lines(path, faults));
        }
        sources::forget_origins(&mut file.manifest.spec);
        file.warnings = file.describe(findings.warnings);
        file.notes = lines(path, file.conversion().map(|conversion| conversion.notes.clone()).unwrap_or_default());
        Ok(file)
    }

    pub fn describe(&self, faults: Vec<Fault>) -> Vec<String> {
        lines(&self.path, self.input.locate(faults))
    }

    /// None if the file is a native manifest.
    pub fn conversion(&self) -> Option<&Conversion> {
        match &self.input {
            Input::Native(..) => None,
            Input::Converted(conversion) => Some(conversion),
        }
    }
}
