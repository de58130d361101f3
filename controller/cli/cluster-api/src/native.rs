//! The native manifest as it is built: a tree in which each value knows the field that it came from.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use slipway_messages::{document::Node, values::Contents};

use crate::ledger::Origin;

/// A map, in this order, of anything that becomes a `Native`.
macro_rules! map {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::native::Native::map(vec![$(($key, $crate::native::Native::from($value))),*])
    };
}
pub(crate) use map;

/// Secret content, for which a printed manifest has `fromEnv`.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    /// What it must hold, in words.
    pub about: String,
    pub value: Contents,
}

#[derive(Clone, Default)]
pub struct Native {
    shape: Shape,
    pub origin: Option<Origin>,
    /// Takes the place of a required value that is at fault, so that all around it can still be checked.
    stand_in: Option<String>,
    pub is_dropped: bool,
    variable: Option<Box<Variable>>,
    /// For text that is itself a document: the tree that it was written from.
    pub document: Option<Box<Native>>,
}

#[derive(Clone, Default)]
enum Shape {
    #[default]
    Absent,
    Plain(Value),
    List(Vec<Native>),
    Map(Vec<(String, Native)>),
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl From<$type> for Native {
            fn from(value: $type) -> Self {
                Self { shape: Shape::Plain(json!(value)), ..Self::default() }
            }
        }
    )*};
}
plain!(&str, String, u32, bool, Contents, Value);

impl<T: Into<Native>> From<Option<T>> for Native {
    fn from(value: Option<T>) -> Self {
        value.map(Into::into).unwrap_or_default()
    }
}

impl From<Vec<Native>> for Native {
    fn from(items: Vec<Native>) -> Self {
        Self { shape: Shape::List(items), ..Self::default() }
    }
}

impl From<Variable> for Native {
    fn from(variable: Variable) -> Self {
        Self::from(variable.value.clone()).hidden_as(variable)
    }
}

impl Native {
    pub fn map(entries: impl IntoIterator<Item = (impl Into<String>, Native)>) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Self { shape: Shape::Map(entries), ..Self::default() }
    }

    /// This map, and then another's entries.
    pub fn and(mut self, other: Native) -> Self {
        if let (Shape::Map(entries), Shape::Map(more)) = (&mut self.shape, other.shape) {
            entries.extend(more);
        }
        self
    }

    pub fn at(self, origin: &Origin) -> Self {
        Self { origin: Some(origin.clone()), ..self }
    }

    pub fn or_stand_in(self, text: impl Into<String>) -> Self {
        Self { stand_in: Some(text.into()), ..self }
    }

    fn hidden_as(self, variable: Variable) -> Self {
        Self { variable: Some(variable.into()), ..self }
    }

    /// Leaves out a value that is the native default.
    pub fn unless(self, default: impl Into<Value>) -> Self {
        let default = default.into();
        if matches!(&self.shape, Shape::Plain(value) if *value == default) {
            Self { shape: Shape::Absent, ..self }
        } else {
            self
        }
    }

    /// A list or map with nothing in it is left out too.
    pub fn is_absent(&self) -> bool {
        self.stand_in.is_none() && !matches!(self.shape, Shape::Plain(_)) && self.children().all(Self::is_absent)
    }

    pub fn children(&self) -> Box<dyn Iterator<Item = &Native> + '_> {
        match &self.shape {
            Shape::List(items) => Box::new(items.iter()),
            Shape::Map(entries) => Box::new(entries.iter().map(|(_, value)| value)),
            _ => Box::new(std::iter::empty()),
        }
    }

    /// Whether it, or anything in it, is so.
    pub fn holds(&self, is_so: &impl Fn(&Native) -> bool) -> bool {
        is_so(self) || self.children().any(|child| child.holds(is_so))
    }

    /// Which child a native field leads into, and what is left of the field.
    fn step<'f>(&self, field: &'f str) -> Option<(usize, &'f str)> {
        let field = field.strip_prefix('.').unwrap_or(field);
        match &self.shape {
            Shape::List(items) => {
                let (index, rest) = field.strip_prefix('[')?.split_once(']')?;
                let mut present = items.iter().enumerate().filter(|(_, item)| !item.is_absent());
                Some((present.nth(index.parse().ok()?)?.0, rest))
            }
            Shape::Map(entries) => (entries.iter().enumerate())
                .filter_map(|(index, (key, _))| Some((index, field.strip_prefix(key.as_str())?)))
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, rest)| rest.len()),
            _ => None,
        }
    }

    /// From this value down towards a field, as far as the tree goes.
    pub fn trail(&self, field: &str) -> Vec<&Native> {
        let below = self.step(field).and_then(|(index, rest)| Some(self.children().nth(index)?.trail(rest)));
        [self].into_iter().chain(below.into_iter().flatten()).collect()
    }

    pub fn drop_field(&mut self, field: &str) {
        match (self.step(field), &mut self.shape) {
            (Some((index, rest)), Shape::List(items)) => items[index].drop_field(rest),
            (Some((index, rest)), Shape::Map(entries)) => entries[index].1.drop_field(rest),
            (_, Shape::Absent) => (self.stand_in, self.is_dropped) = (None, true),
            _ => (self.shape, self.is_dropped) = (Shape::Absent, true),
        }
    }

    pub fn variables(&self) -> Vec<&Variable> {
        self.variable.as_deref().into_iter().chain(self.children().flat_map(Self::variables)).collect()
    }

    /// As a source whose content is this tree. If the tree holds a secret, all of it is one, by this name.
    pub fn embedded(self, header: &str, name: String, about: String) -> Self {
        let value = Contents::from(format!("{header}{}", View { native: &self, hides: false }.yaml()));
        let content = match self.variables().is_empty() {
            _ if self.is_absent() => Self::default(),
            true => value.into(),
            false => Variable { name, about, value }.into(),
        };
        Self { origin: self.origin.clone(), document: Some(self.into()), ..map! {"content": content} }
    }
}

/// The tree as it is written.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub native: &'a Native,
    /// Whether secret `content` gives way to `fromEnv`.
    pub hides: bool,
}

/// No line is folded, and text of several lines is written as it is, which a jinja template needs.
pub fn yaml(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, compact_list_indent: false };
    let json = json!(value);
    let reads_back = |yaml: &String| Node::parse(yaml).and_then(|node| node.read()).as_ref() == Ok(&json);
    serde_saphyr::to_string_with_options(value, options).ok().filter(reads_back).unwrap_or(format!("{json:#}\n"))
}

impl View<'_> {
    pub fn yaml(self) -> String {
        yaml(&self)
    }
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Entry<'a> {
            Name(&'a str),
            Value(View<'a>),
        }
        let view = |native| View { native, ..*self };
        match &self.native.shape {
            Shape::Absent => self.native.stand_in.serialize(serializer),
            Shape::Plain(value) => value.serialize(serializer),
            Shape::List(items) => serializer.collect_seq(items.iter().filter(|item| !item.is_absent()).map(view)),
            Shape::Map(entries) => {
                let present = entries.iter().filter(|(_, value)| !value.is_absent());
                serializer.collect_map(present.map(|(key, value)| match &value.variable {
                    Some(variable) if self.hides => ("fromEnv", Entry::Name(&variable.name)),
                    _ => (key.as_str(), Entry::Value(view(value))),
                }))
            }
        }
    }
}
