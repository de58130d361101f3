//! cloud-config's maps, read key by key: many of its values may have one of several shapes.

use serde::de::DeserializeOwned;

use crate::{
    command::Command,
    document::{Fault, Node},
    userdata::lowering::Lowering,
};

/// The top of a file. A fault in one key is kept, and does not hide those in the others.
pub struct Modules<'a> {
    root: &'a Node,
    pub lowering: Lowering,
}

impl<'a> Modules<'a> {
    pub fn new(root: &'a Node) -> Self {
        Self { root, lowering: Lowering::new() }
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.root.get(key).filter(|node| !node.is_null())
    }

    /// None if the key is absent or at fault.
    pub fn read<T>(&mut self, key: &str, read: impl FnOnce(&'a Node, &mut Lowering) -> Result<T, Fault>) -> Option<T> {
        let (node, mut value) = (self.node(key)?, None);
        self.lowering.entry(key, |lowering| {
            value = Some(read(node, lowering)?);
            Ok(Vec::new())
        });
        value
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.read(key, |node, _| node.read())
    }

    pub fn flag(&mut self, key: &str) -> bool {
        self.get(key).unwrap_or(false)
    }

    pub fn lower(&mut self, key: &str, lower: impl FnOnce(&Node, &mut Lowering) -> Result<Vec<Command>, Fault>) {
        if let Some(node) = self.node(key) {
            self.lowering.entry(key, |lowering| lower(node, lowering));
        }
    }

    /// `field` is blamed if one of them clashes with an earlier command.
    pub fn add(&mut self, field: &str, commands: impl IntoIterator<Item = Command>) {
        self.lowering.entry(field, |_| Ok(commands.into_iter().collect()));
    }
}

/// The keys of a map. Those that nothing asks for are the business of [`super::keys`].
#[derive(Default)]
pub struct Fields<'a>(Vec<(&'a str, &'a Node)>);

impl<'a> Fields<'a> {
    pub fn of(node: &'a Node) -> Result<Self, Fault> {
        Ok(Self(node.entries().ok_or_else(|| node.fault("expected a map"))?.collect()))
    }

    /// cloud-init has taken `-` for `_` in a key.
    fn find(&self, key: &str) -> Option<&'a Node> {
        let is_key = |given: &str| given.bytes().map(|b| if b == b'-' { b'_' } else { b }).eq(key.bytes());
        self.0.iter().find(|(given, _)| is_key(given)).map(|(_, node)| *node)
    }

    /// Even with nothing as its value.
    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    pub fn node(&self, key: &str) -> Option<&'a Node> {
        self.find(key).filter(|node| !node.is_null())
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T, Fault>) -> Result<Option<T>, Fault> {
        self.node(key).map(read).transpose().map_err(|fault| fault.under(key))
    }

    pub fn take<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Fault> {
        self.read(key, Node::read)
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, Fault> {
        self.take(key)?.ok_or_else(|| Fault::new(key, "is missing"))
    }

    pub fn flag(&self, key: &str) -> Result<bool, Fault> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    pub fn texts(&self, key: &str) -> Result<Vec<String>, Fault> {
        Ok(self.read(key, |node| one_or_many(node, Node::read))?.unwrap_or_default())
    }
}

/// Reads the items of a list, or one alone.
pub fn one_or_many<'a, T>(node: &'a Node, mut read: impl FnMut(&'a Node) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    let Some(items) = node.items() else { return Ok(vec![read(node)?]) };
    let items = items.iter().enumerate();
    items.map(|(index, item)| read(item).map_err(|fault| fault.under(&format!("[{index}]")))).collect()
}

/// Names in a list, with commas between them, or both.
pub fn names<T: std::str::FromStr<Err = String>>(node: &Node) -> Result<Vec<T>, Fault> {
    let lists = one_or_many(node, |item| {
        let text: String = item.read()?;
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| name.parse().map_err(|cause: String| item.fault(cause))).collect::<Result<Vec<T>, _>>()
    })?;
    Ok(lists.into_iter().flatten().collect())
}

/// Whether `text` is of letters, digits and `others`, and cannot be taken for an option.
pub fn is_word(text: &str, others: &str) -> bool {
    text.len() <= 255
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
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
