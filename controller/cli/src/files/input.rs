//! The two forms that a manifest's text may have, and the way from a field of the model back to a line of either.

use slipway_cluster_api::{Conversion, convert, is_cluster_api};
use slipway_messages::document::{Fault, Node, Survey};
use slipway_model::manifest::{Manifest, Minor};

pub enum Input {
    Native(Node, Box<Survey>),
    ClusterApi(Box<Conversion>),
}

impl Input {
    /// A text may have faults and still give a manifest, in which the rest of them can then be found.
    pub fn read(text: &str) -> Result<(Manifest, Self), Vec<Fault>> {
        if !is_cluster_api(text) {
            let tree = Node::parse(text).map_err(|fault| vec![fault])?;
            let version = format!("v1.{}.0", Minor::NEWEST);
            let stand_ins = [("metadata.name", "name"), ("spec.kubernetesVersion", version.as_str())];
            return match Survey::of(&tree, &stand_ins) {
                (Some(manifest), survey) => Ok((manifest, Self::Native(tree, survey.into()))),
                // Another kind of object has nothing but faults, and the first says enough.
                (None, mut survey) => {
                    if let Some(index) = survey.faults.iter().position(|fault| fault.field == "kind") {
                        survey.faults.truncate(index + 1);
                    }
                    Err(survey.faults)
                }
            };
        }
        let mut conversion = convert(text, &|name| std::env::var(name).ok())?;
        match conversion.read() {
            Some(manifest) => Ok((manifest, Self::ClusterApi(conversion.into()))),
            None => Err(conversion.faults),
        }
    }

    /// Those that reading it has found.
    pub fn faults(&self) -> &[Fault] {
        match self {
            Self::Native(_, survey) => &survey.faults,
            Self::ClusterApi(conversion) => &conversion.faults,
        }
    }

    pub fn locate(&self, faults: Vec<Fault>) -> Vec<Fault> {
        match self {
            Self::Native(tree, survey) => {
                survey.confirm(faults).into_iter().map(|fault| tree.locate(Fault { position: None, ..fault })).collect()
            }
            Self::ClusterApi(conversion) => faults.into_iter().filter_map(|fault| conversion.locate(fault)).collect(),
        }
    }
}
