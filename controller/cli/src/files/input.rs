//! The two forms that a manifest's text may have, and the way from a field of the model back to a line of either.

use slipway_cluster_api::{Conversion, convert, is_cluster_api};
use slipway_messages::document::{Fault, Node};
use slipway_model::manifest::Manifest;

pub enum Input {
    Native(Node),
    ClusterApi(Box<Conversion>),
}

impl Input {
    /// A conversion may have faults and still give a manifest, in which the rest of them can then be found.
    pub fn read(text: &str) -> Result<(Manifest, Self), Vec<Fault>> {
        if !is_cluster_api(text) {
            let tree = Node::parse(text).map_err(|fault| vec![fault])?;
            return Ok((tree.read().map_err(|fault| vec![fault])?, Self::Native(tree)));
        }
        let mut conversion = convert(text, &|name| std::env::var(name).ok())?;
        match conversion.read() {
            Some(manifest) => Ok((manifest, Self::ClusterApi(conversion.into()))),
            None => Err(conversion.faults),
        }
    }

    pub fn locate(&self, faults: Vec<Fault>) -> Vec<Fault> {
        let locate = |fault| match self {
            Self::Native(tree) => Some(tree.locate(Fault { position: None, ..fault })),
            Self::ClusterApi(conversion) => conversion.locate(fault),
        };
        faults.into_iter().filter_map(locate).collect()
    }
}
