//! Cluster API manifests or kubeadm's configuration in, one native manifest out.
//!
//! The input is read through `Field`, which records what became of each part. A part that was neither used, noted
//! nor refused is a fault, so nothing is dropped in silence.

mod bootstrap;
mod cluster;
mod conversion;
mod endpoint;
mod field;
mod flags;
mod health_check;
mod kubeadm;
mod kubeadm_file;
mod ledger;
mod marks;
mod native;
mod network;
mod objects;
mod placeholders;
mod pool;
mod providers;
mod registration;
mod rollout;
mod secrets;
mod template;
mod variables;

pub use conversion::Conversion;
pub use endpoint::Address;
pub use kubeadm_file::{Options, convert_kubeadm, is_kubeadm};
pub use native::{Variable, yaml};
use slipway_messages::document::{Fault, Node};

use self::{ledger::Ledger, template::Kind, variables::Filled};

/// Whether a text is for [`convert`]. A template may not be YAML until its variables are filled.
pub fn is_cluster_api(text: &str) -> bool {
    text.contains("cluster.x-k8s.io/v1")
        && Node::parse_all(text).map_or(!text.contains("slipway.dev/v1"), |all| !all.iter().any(is_native))
}

fn is_native(node: &Node) -> bool {
    node.get("apiVersion").and_then(Node::text).is_some_and(|version| version.contains("slipway"))
}

/// The error is for a text that cannot be filled or parsed, or has no Cluster. All other faults are the conversion's.
pub fn convert(
    text: &str,
    environment: &dyn Fn(&str) -> Option<String>,
    endpoint: Option<&Address>,
) -> Result<Conversion, Vec<Fault>> {
    let (filled, note) = match template::kind_of(text) {
        Kind::Template => (variables::fill(text, environment)?, None),
        Kind::Finished(note) => (Filled::literally(text), note),
    };
    let documents = Node::parse_all(&filled.text).map_err(|fault| vec![filled.lines.restore(fault)])?;
    let named = template::name_variables(&filled, &documents);
    let (manifest, ledger) = Ledger::record(|ledger| {
        let objects = objects::Objects::new(&documents, ledger);
        let has_cluster = objects.of_kind("Cluster").next().is_some();
        let manifest = has_cluster.then(|| cluster::manifest(&objects, endpoint).unwrap_or_default());
        objects.finish();
        manifest
    });
    let Some(manifest) = manifest else {
        let help = "there is no management cluster, so every object must be in this one file";
        return Err(vec![Fault::new("", format!("the file has no Cluster\nhelp: {help}"))]);
    };
    let mut conversion = Conversion::new(manifest, ledger, filled.lines);
    conversion.notes.extend(note.into_iter().chain(named));
    Ok(conversion)
}
