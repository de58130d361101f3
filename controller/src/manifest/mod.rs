//! The cluster manifest: YAML in, one checked model out.

mod input;
mod kubeadm;
mod machines;
mod ownership;
mod software;
mod sources;
mod spec;
pub mod userdata;
mod validate;
mod values;

use std::path::{Path, PathBuf};

pub use kubeadm::{Arguments, ClusterConfiguration, HostPathMount, PatchTarget, Settings};
pub use machines::{CANARY_LABEL, Canary, Machines, RETAIN_ANNOTATION, ZONE_LABEL, address_of};
use slipway_cluster_api::Conversion;
use slipway_messages::document::{self, Fault};
pub use slipway_messages::values::Source;
pub use software::InstallFrom;
pub use sources::{read_file, resolve};
pub use spec::{
    API_PORT, ApiVersion, CONTROL_PLANE, Effect, Manifest, Metadata, Network, Plugin, Pool, Requirement, Schedule,
    Spec, Taint, Volume,
};
pub use validate::{validate, zone_faults};
pub use values::{Cidr, Cidrs, ImageName, Key, LabelValue, Labels, matches, spell};

use self::input::Input;

/// A valid manifest with its files and variables read in, and the means to point into its text.
pub struct ManifestFile {
    pub manifest: Manifest,
    pub warnings: Vec<String>,
    /// The fields of Cluster API objects that have no effect, or another than they have there.
    pub notes: Vec<String>,
    path: PathBuf,
    input: Input,
}

impl ManifestFile {
    /// The error holds one line for each fault.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Vec<String>> {
        let text = document::decode(bytes).map_err(|fault| lines(path, vec![fault]))?;
        let (manifest, input) = Input::read(&text).map_err(|faults| lines(path, faults))?;
        let mut file = Self { manifest, warnings: Vec::new(), notes: Vec::new(), path: path.into(), input };

        let directory = path.parent().unwrap_or(Path::new(""));
        let mut unread = sources::read_in(&mut file.manifest.spec, directory);
        unread.extend(crate::addons::read_in(&mut file.manifest.spec.addons, directory));
        let flattened = userdata::flatten(&mut file.manifest.spec);
        unread.extend(flattened.faults);
        let mut findings = validate(&file.manifest);
        findings.warnings.extend(flattened.warnings);
        findings.faults.retain(|fault| !unread.iter().any(|unread| unread.field.starts_with(&fault.field)));
        findings.faults.extend(unread);
        let mut faults = file.conversion().map(|conversion| conversion.faults.clone()).unwrap_or_default();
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
            Input::Native(_) => None,
            Input::ClusterApi(conversion) => Some(conversion),
        }
    }
}

/// Each fault with its file and line, in the order of the text.
pub fn lines(path: &Path, mut faults: Vec<Fault>) -> Vec<String> {
    faults.sort_by_key(|fault| fault.position);
    faults.dedup();
    faults.iter().map(|fault| fault.in_file(path.display())).collect()
}

/// In the draft that editors know.
pub fn schema<T: schemars::JsonSchema>() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<T>()
}

#[cfg(test)]
pub mod tests;
