//! A place in the input, given or not. Reading it, noting it or refusing it is recorded in the ledger.

use serde_json::Value;
use slipway_messages::document::{Node, Position, is_within};

use crate::{
    ledger::{Ledger, Origin, Visit, did_you_mean},
    native::Native,
};

#[derive(Clone)]
pub struct Field<'a> {
    ledger: &'a Ledger,
    node: Option<&'a Node>,
    pub origin: Origin,
    /// What joins its name to a key's.
    joint: &'static str,
    /// A parent is at fault, so this one's faults would say nothing new.
    is_muted: bool,
    /// For a document inside a string, the lines before it.
    offset: usize,
}

impl<'a> Field<'a> {
    pub fn root(ledger: &'a Ledger, node: &'a Node, name: String) -> Self {
        let origin = Origin { position: node.position(), field: name };
        Self { ledger, node: Some(node), origin, joint: " ", is_muted: false, offset: 0 }
    }

    /// The document that this field's text holds.
    pub fn embedding(&self, node: &'a Node) -> Self {
        let origin = Origin { field: format!("{}:", self.origin.field), ..self.origin };
        Self { node: Some(node), origin, joint: " ", offset: self.origin.position.line, ..*self }
    }

    fn child(&self, name: &str, found: Option<(Position, &'a Node)>) -> Self {
        let position = found.map_or(self.origin.position, |(at, _)| Position { line: at.line + self.offset, ..at });
        Self {
            node: found.map(|(_, node)| node).filter(|node| !node.is_null()),
            origin: Origin { position, field: format!("{}{name}", self.origin.field) },
            joint: ".",
            is_muted: self.is_muted || (found.is_none() && self.is_faulty()),
            ..*self
        }
    }

    /// A map's entries or a list's items, which this does not count as a visit.
    pub fn children(&self) -> Vec<(&'a str, Self)> {
        let entries = self.node.and_then(Node::placed_entries).into_iter().flatten();
        let entries =
            entries.map(|(key, at, node)| (key, self.child(&format!("{}{key}", self.joint), Some((at, node)))));
        let items = self.node.and_then(Node::items).into_iter().flatten().enumerate();
        entries
            .chain(items.map(|(n, node)| ("", self.child(&format!("[{n}]"), Some((node.position(), node))))))
            .collect()
    }

    fn visit(&self, change: impl FnOnce(&mut Visit)) {
        change(self.ledger.visits.borrow_mut().entry(self.origin.clone()).or_default());
    }

    fn visit_children(&self, fits: bool, expected: &str) -> Vec<(&'a str, Self)> {
        if !fits {
            self.refuse(expected);
            return Vec::new();
        }
        self.children().into_iter().inspect(|(_, child)| child.visit(|_| ())).collect()
    }

    pub fn key(&self, key: &str) -> Self {
        if !self.is_map() {
            self.refuse("expected a map");
        }
        self.visit(|visit| visit.asked.extend([key.into()]));
        let found = self.node.and_then(|node| node.placed_entries()?.find(|(name, ..)| *name == key));
        let child = self.child(&format!("{}{key}", self.joint), found.map(|(_, at, node)| (at, node)));
        let child = if found.is_some() { child } else { self.misspelt(key).unwrap_or(child) };
        child.visit(|_| ());
        child
    }

    /// The entry that an earlier reading has found to be meant for this key.
    fn misspelt(&self, key: &str) -> Option<Self> {
        let slips = self.ledger.slips.borrow();
        if !slips.values().any(|meant| meant == key) {
            return None;
        }
        let mut children = self.children().into_iter().map(|(_, child)| child);
        children.find(|child| slips.get(&child.origin).is_some_and(|meant| meant == key))
    }

    /// Stands for a flag of the command, whose faults are to point at this place.
    pub fn option(&self, name: &str) -> Self {
        Self { node: None, origin: Origin { field: name.into(), ..self.origin }, is_muted: false, ..*self }
    }

    /// Stands for what a faulty reference would have led to.
    pub fn nothing(&self) -> Self {
        Self { is_muted: true, ..self.child(".?", None) }
    }

    /// By keys with dots between them.
    pub fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |field, key| field.key(key))
    }

    /// A field that has one name in v1beta1 and another in v1beta2.
    pub fn either(&self, old: &str, new: &str) -> Self {
        self.get(old).or(self.get(new))
    }

    pub fn or(self, other: Self) -> Self {
        if !self.is_given() && other.is_given() { other } else { self }
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.visit_children(self.node.and_then(Node::items).is_some(), "expected a list");
        items.into_iter().map(|(_, item)| item).filter(Self::is_present).collect()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        self.visit_children(self.is_map(), "expected a map")
    }

    pub fn is_map(&self) -> bool {
        self.node.and_then(Node::placed_entries).is_some()
    }

    /// Even as `{}`, `[]` or `""`.
    pub fn is_present(&self) -> bool {
        self.node.is_some()
    }

    /// With something in it.
    pub fn is_given(&self) -> bool {
        let Some(node) = self.node else { return false };
        !self.peek().is_empty()
            || node.items().is_some_and(|items| !items.is_empty())
            || node.placed_entries().is_some_and(|mut entries| entries.next().is_some())
    }

    pub fn is_settled(&self) -> bool {
        self.ledger.visits.borrow().get(&self.origin).is_some_and(|visit| visit.is_settled)
    }

    pub fn is_left(&self) -> bool {
        self.ledger.visits.borrow().get(&self.origin).is_some_and(|visit| visit.is_left)
    }

    pub fn is_faulty(&self) -> bool {
        self.ledger.faults.borrow().contains_key(&self.origin)
    }

    /// Its text, if it has any, without settling it.
    pub fn peek(&self) -> &'a str {
        self.node.and_then(Node::text).unwrap_or_default()
    }

    /// None if it is absent, empty or at fault.
    pub fn text(&self) -> Option<&'a str> {
        self.settle();
        if self.node?.text().is_none() {
            self.fault("expected text");
        }
        Some(self.peek()).filter(|text| !text.is_empty() && !self.is_faulty())
    }

    pub fn number(&self) -> Option<u32> {
        self.text()?.trim().parse().map_err(|_| self.fault("expected a whole number")).ok()
    }

    pub fn boolean(&self) -> Option<bool> {
        self.text()?;
        self.node?.read().map_err(|fault| self.fault(fault.cause)).ok()
    }

    pub fn is_true(&self) -> bool {
        self.boolean() == Some(true)
    }

    pub fn one_of(&self, choices: &[&str]) -> Option<&'a str> {
        let text = self.text()?;
        if !choices.contains(&text) {
            self.fault(format!("{text:?} is not supported; expected {}", choices.join(" or ")));
        }
        self.text()
    }

    /// Accepts only the value that Slipway has anyway.
    pub fn only(&self, value: &str, why: &str) {
        if self.text().is_some_and(|text| text != value) {
            self.fault(format!("only {value} is supported: {why}"));
        }
    }

    pub fn required(self) -> Self {
        if !self.is_given() {
            self.fault("this is required");
        }
        self
    }

    /// A native value whose faults are to point here.
    pub fn gives(&self, value: impl Into<Native>) -> Native {
        value.into().at(&self.origin)
    }

    pub fn copy(&self) -> Native {
        self.gives(self.text())
    }

    /// As `copy`, for a value that may be empty.
    pub fn copy_or_empty(&self) -> Native {
        self.gives(self.text().unwrap_or_default())
    }

    /// As `copy`, with all that is in it, and with numbers and booleans as such.
    pub fn copy_with(&self, change: fn(Value) -> Value) -> Native {
        self.settle();
        self.gives(self.node.and_then(|node| node.read().map_err(|fault| self.fault(fault.cause)).ok()).map(change))
    }

    pub fn each(&self, convert: impl FnMut(&Self) -> Native) -> Native {
        self.gives(self.items().iter().map(convert).collect::<Vec<_>>())
    }

    pub fn settle(&self) {
        self.visit(|visit| visit.is_settled = true);
    }

    pub fn fault(&self, cause: impl Into<String>) {
        let cause = (!self.is_muted).then(|| cause.into());
        self.ledger.faults.borrow_mut().entry(self.origin.clone()).or_insert(cause);
    }

    /// For a field that is wanting only because of a fault that has been told.
    pub fn fault_in_silence(&self) {
        Self { is_muted: true, ..self.clone() }.fault("");
    }

    pub fn note(&self, text: impl Into<String>) {
        self.ledger.notes.borrow_mut().insert((self.origin.clone(), text.into()));
    }

    /// If it is given, it is a fault.
    pub fn refuse(&self, why: impl Into<String>) {
        if self.is_given() {
            self.settle();
            self.fault(why);
        }
    }

    /// If it is given, it is listed as having no effect.
    pub fn leave(&self, why: impl Into<String>) {
        if self.is_given() {
            self.visit(|visit| (visit.is_settled, visit.is_left) = (true, true));
            self.note(why);
        }
    }

    /// Takes back the faults in it, since none of it reaches a node.
    pub fn pardon(&self) {
        self.ledger.faults.borrow_mut().remove(&self.origin);
        self.children().iter().for_each(|(_, child)| child.pardon());
    }

    /// Makes a fault of everything in it that was not settled.
    pub fn sweep(&self) {
        let visits = self.ledger.visits.borrow();
        let visit = visits.get(&self.origin);
        if visit.is_some_and(|visit| visit.is_settled) {
            return;
        } else if !self.peek().is_empty() {
            self.fault("this is not supported here");
        }
        for (key, child) in self.children() {
            if visits.contains_key(&child.origin) {
                child.sweep();
                continue;
            }
            let meant = self.meant_by(key);
            child.fault(meant.as_deref().map_or("this field is unknown, or is not supported".into(), did_you_mean));
            meant.into_iter().for_each(|meant| self.record_slip(&child, meant));
        }
    }

    /// Finds the misspelt keys that `sweep` does not reach, since reading stopped for want of them.
    pub fn find_slips(&self) {
        let is_missed = |name: &String| {
            let absent = self.child(&format!("{}{name}", self.joint), None).origin;
            let faults = self.ledger.faults.borrow();
            let mut here = faults.range(&absent..).take_while(|(origin, _)| origin.position == absent.position);
            here.any(|(origin, cause)| cause.is_some() && is_within(&origin.field, &absent.field))
        };
        for (key, child) in self.children() {
            if self.ledger.visits.borrow().contains_key(&child.origin) {
                child.find_slips();
            } else if let Some(meant) = self.meant_by(key).filter(is_missed) {
                self.record_slip(&child, meant);
            }
        }
    }

    /// The nearest of the keys that were looked for in it, if any is near.
    fn meant_by(&self, key: &str) -> Option<String> {
        let distance = |name: &&String| strsim::osa_distance(&name.to_lowercase(), &key.to_lowercase());
        let visits = self.ledger.visits.borrow();
        let near = visits.get(&self.origin)?.asked.iter().min_by_key(distance);
        near.filter(|name| distance(name) <= name.len() / 4).cloned()
    }

    fn record_slip(&self, child: &Self, meant: String) {
        if self.node.is_some_and(|node| node.get(&meant).is_none()) {
            self.ledger.slips.borrow_mut().insert(child.origin.clone(), meant);
        }
    }
}
