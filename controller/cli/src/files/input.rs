//! The forms that a manifest's text may have, and the way from a field of the model back to a line of any.

use slipway_cluster_api::{Conversion, Options, convert, convert_kubeadm, is_cluster_api, is_kubeadm};
use slipway_messages::document::{Fault, Node, Survey};
use slipway_model::manifest::{Manifest, Minor};

pub enum Input {
    Native(Node, Box<Survey>),
    Converted(Box<Conversion>),
}

impl Input {
    /// A text may have faults and still give a manifest, in which the rest of them can then be found.
    pub fn read(text: &str, options: &Options) -> Result<(Manifest, Self), Vec<Fault>> {
        let mut conversion = if is_cluster_api(text) {
            if options.kubernetes_version.is_some() {
                return Err(vec![Fault::new(
                    "--kubernetes-version",
                    "this is for kubeadm's configuration; edit the objects' version",
                )]);
            }
            convert(text, &|name| std::env::var(name).ok(), options.endpoint.as_ref())?
        } else if is_kubeadm(text) {
            convert_kubeadm(text, options)?
        } else {
            return Self::read_native(text);
        };
        match conversion.read() {
            Some(manifest) => Ok((manifest, Self::Converted(conversion.into()))),
            None => Err(conversion.faults),
        }
    }

    fn read_native(text: &str) -> Result<(Manifest, Self), Vec<Fault>> {
        let tree = Node::parse(text).map_err(|fault| vec![fault])?;
        let version = format!("v1.{}.0", Minor::NEWEST);
        let stand_ins = [("metadata.name", "name"), ("spec.kubernetesVersion", version.as_str())];
        match Survey::of(&tree, &stand_ins) {
            (Some(manifest), survey) => Ok((manifest, Self::Native(tree, survey.into()))),
            // Another kind of object has nothing but faults, and the first says enough.
            (None, mut survey) => {
                if let Some(index) = survey.faults.iter().position(|fault| fault.field == "kind") {
                    survey.faults.truncate(index + 1);
                }
                Err(survey.faults)
            }
        }
    }

    /// Those that reading it has found.
    pub fn faults(&self) -> &[Fault] {
        match self {
            Self::Native(_, survey) => &survey.faults,
            Self::Converted(conversion) => &conversion.faults,
        }
    }

    pub fn locate(&self, faults: Vec<Fault>) -> Vec<Fault> {
        match self {
            Self::Native(tree, survey) => {
                survey.confirm(faults).into_iter().map(|fault| tree.locate(Fault { position: None, ..fault })).collect()
            }
            Self::Converted(conversion) => faults.into_iter().filter_map(|fault| conversion.locate(fault)).collect(),
        }
    }
}
