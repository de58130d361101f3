//! cloud-config's maps, read key by key: many of its values may have one of several shapes.

use serde::de::DeserializeOwned;

use crate::{
    command::Command,
    document::{Fault, Node},
    userdata::lowering::Lowering,
};

/// The keys of a map that have not been taken yet.
pub struct Fields<'a>(Vec<(&'a str, &'a Node)>);

impl<'a> Fields<'a> {
    pub fn of(node: &'a Node) -> Result<Self, Fault> {
        Ok(Self(node.entries().ok_or_else(|| node.fault("expected a map"))?.collect()))
    }

    pub fn none() -> Self {
        Self(Vec::new())
    }

    /// cloud-init has taken `-` for `_` in a key.
    pub fn node(&mut self, key: &str) -> Option<&'a Node> {
        let is_key = |given: &str| given.bytes().map(|b| if b == b'-' { b'_' } else { b }).eq(key.bytes());
        let place = self.0.iter().position(|(given, _)| is_key(given))?;
        Some(self.0.remove(place).1).filter(|node| !node.is_null())
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Fault> {
        self.node(key).map(Node::read).transpose().map_err(|fault| fault.under(key))
    }

    pub fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, Fault> {
        self.take(key)?.ok_or_else(|| Fault::new(key, "is missing"))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool, Fault> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    /// A list of texts, or one alone.
    pub fn texts(&mut self, key: &str) -> Result<Vec<String>, Fault> {
        let read = |node: &Node| if node.items().is_some() { node.read() } else { node.read().map(|text| vec![text]) };
        self.node(key).map_or(Ok(Vec::new()), read).map_err(|fault| fault.under(key))
    }

    /// For a key without which the entry would do something else.
    pub fn refuse(&mut self, key: &str, help: &str) -> Result<(), Fault> {
        self.node(key).map_or(Ok(()), |_| Err(Fault::new(key, format!("not supported\nhelp: {help}"))))
    }

    pub fn warn_of_the_rest(self, lowering: &mut Lowering) {
        self.0.into_iter().for_each(|(key, _)| lowering.warn(key, "unknown or unsupported key, which has no effect"));
    }
}

/// Lowers each item of a list by itself, so that a fault in one does not hide those in the others.
pub fn each(
    list: &Node,
    lowering: &mut Lowering,
    mut lower: impl FnMut(&Node, &mut Lowering) -> Result<Vec<Command>, Fault>,
) -> Result<Vec<Command>, Fault> {
    for (index, item) in list.items().ok_or_else(|| list.fault("expected a list"))?.iter().enumerate() {
        lowering.entry(&format!("[{index}]"), |lowering| lower(item, lowering));
    }
    Ok(Vec::new())
}
