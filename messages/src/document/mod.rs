//! YAML and JSON as people write them, read into types without losing where each value stood.
//!
//! A document is first a tree of text with positions. The type that reads a scalar decides what it means, so
//! `1.30` stays "1.30" in a label and `0644` stays octal. Faults never quote the source, which may hold secrets.

mod parse;
mod read;
mod survey;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::survey::Survey;

/// The largest file that is read, in bytes.
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// Something wrong in a document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// As in `spec.pools[0].name`.
    pub field: String,
    pub cause: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
}

impl Fault {
    pub fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into(), position: None }
    }

    /// The same fault, seen from one level further out.
    pub fn under(mut self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{dot}{}", self.field);
        self
    }

    /// `FILE:LINE:COLUMN: FIELD: CAUSE`, as editors read it.
    pub fn in_file(&self, file: impl fmt::Display) -> String {
        match self.position {
            Some(Position { line, column }) => format!("{file}:{line}:{column}: {self}"),
            None => format!("{file}: {self}"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str(&self.cause),
            field => write!(f, "{field}: {}", self.cause),
        }
    }
}

impl std::error::Error for Fault {}

#[derive(Clone)]
pub struct Node {
    position: Position,
    value: Value,
}

#[derive(Clone)]
enum Value {
    /// `plain` text had no quotes, and so may be a number, a boolean or null.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
    /// An item of a list that a [`Survey`] has found at fault, and that reading passes over.
    Skipped,
}

#[derive(Clone)]
struct Entry {
    key: String,
    position: Position,
    node: Node,
}

/// A file's text: UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_BYTES {
        return Err(Fault::new("", "the file is larger than the limit of 1 MiB"));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| Fault::new("", "the file is not valid UTF-16"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let lines: Vec<&[u8]> = rest[..error.valid_up_to()].split(|b| *b == b'\n').collect();
            let position = Position { line: lines.len(), column: lines.last().map_or(0, |line| line.len()) + 1 };
            Fault { position: Some(position), ..Fault::new("", "this is not UTF-8; save the file as UTF-8") }
        }),
    }
}

/// Web pages and mail indent with no-break spaces, which look the same and are text to YAML.
fn blame_pasted_space(text: &str, fault: Fault) -> Fault {
    let before = text.lines().take(fault.position.map_or(0, |position| position.line));
    match before.map(|line| line.trim_start_matches(' ')).position(|line| line.starts_with('\u{a0}')) {
        Some(index) => Fault {
            position: Some(Position { line: index + 1, column: 1 }),
            ..Fault::new("", "this line is indented with no-break spaces; use plain ones")
        },
        None => fault,
    }
}

impl Node {
    /// Reads every document of a text, but for the empty ones.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Fault> {
        let documents = parse::documents(text).map_err(|fault| blame_pasted_space(text, fault))?;
        Ok(documents.into_iter().filter(|node| !node.is_null()).collect())
    }

    /// Reads a text that holds one document, beside any number of empty ones.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let mut documents = Self::parse_all(text)?.into_iter();
        match (documents.next(), documents.next()) {
            (Some(node), None) => Ok(node),
            (None, _) => Err(Fault::new("", "the file is empty")),
            (_, Some(second)) => Err(second.fault("a second document begins here; a file holds only one")),
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        self.placed(T::deserialize(self))
    }

    /// Gives a fault the position of its field, or of the nearest parent that the document has.
    pub fn locate(&self, fault: Fault) -> Fault {
        Fault { position: fault.position.or(Some(self.position_of(&fault.field))), ..fault }
    }

    pub(crate) fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault { position: Some(self.position), ..Fault::new("", cause) }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// A map's keys, each with where it stands and its value.
    pub fn placed_entries(&self) -> Option<impl Iterator<Item = (&str, Position, &Node)>> {
        let Value::Map(entries) = &self.value else { return None };
        Some(entries.iter().map(|entry| (entry.key.as_str(), entry.position, &entry.node)))
    }

    pub fn items(&self) -> Option<&[Node]> {
        let Value::List(items) = &self.value else { return None };
        Some(items)
    }

    /// A map's keys, with their values.
    pub(crate) fn entries(&self) -> Option<impl Iterator<Item = (&str, &Node)>> {
        let Value::Map(entries) = &self.value else { return None };
        Some(entries.iter().map(|entry| (entry.key.as_str(), &entry.node)))
    }

    /// Takes out the keys at a path, where a list stands for each of its items, and says where they stood.
    pub(crate) fn remove(&mut self, path: &str) -> Vec<Fault> {
        match (&mut self.value, path.split_once('.')) {
            (Value::List(items), _) => {
                let within = |(index, item): (usize, &mut Node)| {
                    item.remove(path).into_iter().map(move |fault| fault.under(&format!("[{index}]")))
                };
                items.iter_mut().enumerate().flat_map(within).collect()
            }
            (Value::Map(entries), Some((key, rest))) => {
                let inner =
                    entries.iter_mut().filter(|entry| entry.key == key).flat_map(|entry| entry.node.remove(rest));
                inner.map(|fault| fault.under(key)).collect()
            }
            (Value::Map(entries), None) => {
                let removed = entries.extract_if(.., |entry| entry.key == path);
                removed.map(|entry| Fault { position: Some(entry.position), ..Fault::new(path, "") }).collect()
            }
            (Value::Scalar { .. } | Value::Skipped, _) => Vec::new(),
        }
    }

    /// The value of `key`, and the map without it.
    pub(crate) fn split_off(&self, key: &str) -> Result<(&Node, Node), Fault> {
        let (Value::Map(entries), Some(found)) = (&self.value, self.get(key)) else {
            return Err(self.fault(format!("expected a map with a field `{key}`")));
        };
        let rest = entries.iter().filter(|entry| entry.key != key).cloned().collect();
        Ok((found, Node { position: self.position, value: Value::Map(rest) }))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    pub(crate) fn placed<T>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        result.map_err(|fault| Fault { position: fault.position.or(Some(self.position)), ..fault })
    }

    fn position_of(&self, field: &str) -> Position {
        match (&self.value, self.step(field)) {
            (Value::List(items), Some((index, rest))) => items[index].position_of(rest),
            (Value::Map(entries), Some((index, ""))) => entries[index].position,
            (Value::Map(entries), Some((index, rest))) => entries[index].node.position_of(rest),
            _ => self.position,
        }
    }

    /// The index of the item or entry that a field leads into, and what is left of the field.
    fn step<'f>(&self, field: &'f str) -> Option<(usize, &'f str)> {
        let field = field.strip_prefix('.').unwrap_or(field);
        match &self.value {
            Value::List(items) => {
                let (index, rest) = field.strip_prefix('[')?.split_once(']')?;
                Some((index.parse().ok().filter(|index| *index < items.len())?, rest))
            }
            // Keys may hold dots themselves, as those of labels do, so the longest that fits is the one.
            Value::Map(entries) => (entries.iter().enumerate())
                .filter_map(|(index, entry)| Some((index, field.strip_prefix(&entry.key)?)))
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, rest)| rest.len()),
            Value::Scalar { .. } | Value::Skipped => None,
        }
    }
}

/// Whether a field is another, or lies inside it.
pub fn is_within(field: &str, outer: &str) -> bool {
    field.strip_prefix(outer).is_some_and(|rest| outer.is_empty() || rest.is_empty() || rest.starts_with(['.', '[']))
}

#[cfg(test)]
mod tests;
