//! Lets serde read a type from the tree, naming the field and position of whatever does not fit.

use serde::{
    Deserializer,
    de::{self, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor, value::MapAccessDeserializer},
    forward_to_deserialize_any,
};

use super::{Entry, Fault, Node, Value};

impl de::Error for Fault {
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        match cause.to_string().as_str() {
            // The standard library says this, and so does ipnet of a range with no prefix length.
            "invalid IP address syntax" => {
                Fault::new("", "expected an IP address as in 192.0.2.1, or for a range as in 192.0.2.0/24")
            }
            cause => Fault::new("", cause),
        }
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "a list",
            Unexpected::Map => "a map",
            Unexpected::Unit => "nothing",
            Unexpected::Bool(_) => "true or false",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_) => "a number",
            _ => "text",
        };
        let expected = match expected.to_string() {
            name if name.starts_with("struct ") => "a map".into(),
            name if name == "a sequence" => "a list".into(),
            name => name,
        };
        Self::custom(format!("expected {expected}, found {found}"))
    }

    fn unknown_field(found: &str, expected: &'static [&'static str]) -> Self {
        let distance = |name: &&&str| strsim::osa_distance(&name.to_lowercase(), &found.to_lowercase());
        let near = if found.len() <= 64 { expected.iter().min_by_key(distance) } else { None };
        Self::custom(match near.filter(|name| distance(name) <= name.len() / 4) {
            Some(name) => format!("unknown field; did you mean {name}?"),
            None => format!("unknown field; expected one of {}", expected.join(", ")),
        })
    }

    fn unknown_variant(found: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format!("{found:?} is not supported; expected {}", expected.join(" or ")))
    }
}

macro_rules! whole_numbers {
    ($($method:ident $type:ty,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            match self.text().and_then(|text| text.trim().parse::<$type>().ok()) {
                Some(number) => visitor.visit_i64(number.into()),
                None => Err(self.fault(format!("expected a whole number from {} to {}", <$type>::MIN, <$type>::MAX))),
            }
        }
    )*};
}

impl Node {
    /// A scalar other than null, as it was written.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    fn read_map<'de, V: Visitor<'de>>(&self, visitor: V, form: impl Fn() -> String) -> Result<V::Value, Fault> {
        match &self.value {
            _ if self.is_null() => visitor.visit_map(Entries { rest: [].iter(), current: None }),
            Value::Map(_) => self.deserialize_any(visitor),
            // Serde would fill a struct from a list, field by field.
            Value::List(_) => Err(with_form(de::Error::invalid_type(Unexpected::Seq, &visitor), &form())),
            _ => self.deserialize_any(visitor).map_err(|fault| with_form(fault, &form())),
        }
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.value {
            _ if self.is_null() => visitor.visit_unit(),
            Value::Skipped => visitor.visit_unit(),
            Value::Scalar { text, plain: true } => match (text.as_str(), text.parse::<i64>(), text.parse::<f64>()) {
                ("true" | "True" | "TRUE", ..) => visitor.visit_bool(true),
                ("false" | "False" | "FALSE", ..) => visitor.visit_bool(false),
                (_, Ok(number), _) if number.to_string() == *text => visitor.visit_i64(number),
                (_, _, Ok(number)) if number.is_finite() && text.contains('.') => visitor.visit_f64(number),
                _ => visitor.visit_str(text),
            },
            Value::Scalar { text, .. } => visitor.visit_str(text),
            Value::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Map(entries) => visitor.visit_map(Entries { rest: entries.iter(), current: None }),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.text() {
            Some(text) => visitor.visit_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.text().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => visitor.visit_bool(true),
            Some("false" | "no" | "off") => visitor.visit_bool(false),
            _ => Err(self.fault("expected true or false")),
        }
    }

    whole_numbers! { deserialize_u8 u8, deserialize_u16 u16, deserialize_u32 u32, }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    /// A key with nothing under it, as is left when its lines are commented out, is an empty list or map.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.value {
            _ if self.is_null() => visitor.visit_seq(Items([].iter().enumerate())),
            Value::List(_) => self.deserialize_any(visitor),
            _ => self
                .deserialize_any(visitor)
                .map_err(|fault| with_form(fault, "[ITEM, ITEM], or with `- ` before each item")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.read_map(visitor, || "{KEY: VALUE}".into())
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Fault> {
        self.read_map(visitor, || form_of(fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, variants: &[&str], visitor: V) -> Result<V::Value, Fault> {
        match (&self.value, self.text()) {
            (_, Some(text)) => visitor.visit_enum(text.into_deserializer()),
            (Value::Map(entries), _) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries { rest: entries.iter(), current: None }))
            }
            _ => Err(self.fault(format!("expected exactly one of {}", variants.join(", ")))),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

fn with_form(fault: Fault, form: &str) -> Fault {
    Fault { cause: format!("{}; write it as {form}", fault.cause), ..fault }
}

/// How a map with these fields is written.
fn form_of(fields: &[&str]) -> String {
    const MAX_SHOWN: usize = 6;
    match fields {
        ["content", "fromFile", "fromEnv"] => "{content: TEXT}, {fromFile: PATH} or {fromEnv: NAME}".into(),
        _ => {
            let shown = Vec::from_iter(fields.iter().take(MAX_SHOWN).map(|field| format!("{field}: …"))).join(", ");
            format!("{{{shown}{}}}", if fields.len() > MAX_SHOWN { ", …" } else { "" })
        }
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Fault> {
        let Some((index, node)) = self.0.find(|(_, node)| !matches!(node.value, Value::Skipped)) else {
            return Ok(None);
        };
        node.placed(seed.deserialize(node)).map(Some).map_err(|fault| fault.under(&format!("[{index}]")))
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, Entry>,
    current: Option<&'a Entry>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        self.current = self.rest.next();
        let Some(entry) = self.current else { return Ok(None) };
        let key = Node { position: entry.position, value: Value::Scalar { text: entry.key.clone(), plain: false } };
        key.placed(seed.deserialize(&key)).map(Some).map_err(|fault| fault.under(&entry.key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let entry = self.current.take().expect("serde asks for a key before its value");
        // An omitted value has no place of its own.
        let position = if entry.node.is_null() { entry.position } else { entry.node.position };
        seed.deserialize(&entry.node)
            .map_err(|fault| Fault { position: fault.position.or(Some(position)), ..fault }.under(&entry.key))
    }
}
