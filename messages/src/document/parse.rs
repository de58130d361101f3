//! Builds the tree from the YAML parser's events, resolving aliases and merge keys within fixed limits.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::{Entry, Fault, Node, Position, Value};

const MAX_DEPTH: usize = 64;
/// A key is repeated in the field of every fault below it.
const MAX_KEY: usize = 1024;
/// These two count what aliases repeat, and the copies kept of anchored values.
const MAX_VALUES: usize = 200_000;
const MAX_TEXT: usize = 8 << 20;

/// A list or map whose end has not come yet.
struct Open {
    position: Position,
    anchor: usize,
    is_map: bool,
    children: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    documents: Vec<Node>,
    spent: Cost,
}

#[derive(Default)]
struct Cost {
    values: usize,
    text: usize,
}

pub(super) fn documents(text: &str) -> Result<Vec<Node>, Fault> {
    let mut builder = Builder::default();
    let text = escape_if_json(text);
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| syntax_fault(&error, &text))?;
        builder.take(event, position(&span.start))?;
    }
    Ok(builder.documents)
}

fn syntax_fault(error: &ScanError, text: &str) -> Fault {
    let at = position(error.marker());
    let lines_before = match error.kind() {
        ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => at.line - 1,
        // The parser points at the value above the tab.
        ErrorKind::TabInPlainScalar | ErrorKind::TabAtBlockScalarStart => at.line,
        _ => return fault(at, error.info()),
    };
    let tab = text.lines().zip(1..).skip(lines_before).find_map(|(words, line)| {
        let indentation = &words[..words.find(|c| c != ' ' && c != '\t')?];
        Some(Position { line, column: indentation.find('\t')? + 1 })
    });
    fault(tab.unwrap_or(at), "a tab indents this line, and YAML takes only spaces")
}

/// JSON allows a few characters in its strings that YAML takes only escaped.
fn escape_if_json(text: &str) -> Cow<'_, str> {
    let is_awkward =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !text.contains(is_awkward) || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return text.into();
    }
    text.chars().map(|c| if is_awkward(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect()
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

fn fault(position: Position, cause: impl Into<String>) -> Fault {
    Fault { position: Some(position), ..Fault::new("", cause) }
}

impl Builder {
    fn take(&mut self, event: Event, position: Position) -> Result<(), Fault> {
        match event {
            // Read as `{base64: ...}`, which is how `Contents` takes bytes.
            Event::Scalar { value, anchor_id, tag: Some(tag), .. } if is_binary(&tag) => {
                let text = value.split_whitespace().collect();
                let node = Node { position, value: Value::Scalar { text, plain: false } };
                let node = Node { position, value: Value::Map(vec![Entry { key: "base64".into(), position, node }]) };
                self.spent.add(&node, self.open.len(), position)?;
                self.close(node, anchor_id)
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                refuse_tag(tag.as_deref(), position)?;
                let plain = matches!(style, ScalarStyle::Plain { .. })
                    && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let text = if matches!(style, ScalarStyle::Plain { implicit: true, .. }) {
                    String::new()
                } else {
                    value.into_owned()
                };
                let node = Node { position, value: Value::Scalar { text, plain } };
                self.spent.add(&node, self.open.len(), position)?;
                self.close(node, anchor_id)
            }
            Event::SequenceStart { anchor_id, tag, .. } => self.begin(position, anchor_id, tag.as_deref(), false),
            Event::MappingStart { anchor_id, tag, .. } => self.begin(position, anchor_id, tag.as_deref(), true),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Open { position, anchor, is_map, children }) = self.open.pop() else { return Ok(()) };
                let value = if is_map { Value::Map(entries(children)?) } else { Value::List(children) };
                self.close(Node { position, value }, anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let node =
                    self.anchors.get(&anchor_id).ok_or_else(|| fault(position, "this alias refers to itself"))?;
                self.spent.add(node, self.open.len(), position)?;
                self.close(node.clone(), 0)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, position: Position, anchor: usize, tag: Option<&Tag>, is_map: bool) -> Result<(), Fault> {
        refuse_tag(tag, position)?;
        self.spent.add(&Node { position, value: Value::List(Vec::new()) }, self.open.len(), position)?;
        self.open.push(Open { position, anchor, is_map, children: Vec::new() });
        Ok(())
    }

    fn close(&mut self, node: Node, anchor: usize) -> Result<(), Fault> {
        if anchor != 0 {
            self.spent.add(&node, 0, node.position)?;
            self.anchors.insert(anchor, node.clone());
        }
        self.open.last_mut().map_or(&mut self.documents, |parent| &mut parent.children).push(node);
        Ok(())
    }
}

impl Cost {
    fn add(&mut self, node: &Node, depth: usize, position: Position) -> Result<(), Fault> {
        self.values += 1;
        if depth > MAX_DEPTH {
            return Err(fault(position, format!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        match &node.value {
            Value::Scalar { text, .. } => self.text += text.len(),
            Value::Skipped => {}
            Value::List(items) => items.iter().try_for_each(|item| self.add(item, depth + 1, position))?,
            Value::Map(entries) => entries.iter().try_for_each(|entry| {
                self.text += entry.key.len();
                self.add(&entry.node, depth + 1, position)
            })?,
        }
        match self.values > MAX_VALUES || self.text > MAX_TEXT {
            true => {
                Err(fault(position, format!("with its aliases, this passes the limit of {MAX_VALUES} values or 8 MiB")))
            }
            false => Ok(()),
        }
    }
}

fn is_binary(tag: &Tag) -> bool {
    (tag.handle(), tag.suffix()) == ("tag:yaml.org,2002:", "binary")
}

fn refuse_tag(tag: Option<&Tag>, position: Position) -> Result<(), Fault> {
    match tag {
        Some(tag) if !tag.is_yaml_core_schema() => {
            Err(fault(position, "YAML tags are not supported; quote text that begins with '!'"))
        }
        _ => Ok(()),
    }
}

/// Pairs keys with values. What `<<` brings in gives way to the map's own keys, wherever they stand.
fn entries(children: Vec<Node>) -> Result<Vec<Entry>, Fault> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut children = children.into_iter();
    while let (Some(Node { position, value }), Some(node)) = (children.next(), children.next()) {
        let Value::Scalar { text: key, plain } = value else { return Err(fault(position, "a key must be text")) };
        if key.len() > MAX_KEY {
            return Err(fault(position, format!("this key is longer than the limit of {MAX_KEY} bytes")));
        } else if plain && key == "<<" {
            let sources = if let Value::List(items) = node.value { items } else { vec![node] };
            for source in sources {
                let Value::Map(more) = source.value else {
                    return Err(fault(position, "`<<` takes a map, or a list of maps"));
                };
                merged.extend(more);
            }
        } else if seen.insert(key.clone()) {
            entries.push(Entry { key, position, node });
        } else {
            return Err(fault(position, format!("the key {key:?} is given twice")));
        }
    }
    entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
    Ok(entries)
}
