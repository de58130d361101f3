//! Ignition's rules for merging a child config into its parent. A field's type says which rule it follows.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub trait Merge {
    fn merge(&mut self, child: Self);

    /// Whether it says nothing, and so is left out of a config that is written.
    fn is_unset(&self) -> bool;
}

/// A value that the child sets replaces the parent's.
impl<T> Merge for Option<T> {
    fn merge(&mut self, child: Self) {
        *self = child.or(self.take());
    }

    fn is_unset(&self) -> bool {
        self.is_none()
    }
}

/// A name or path, by which the two were paired.
impl Merge for String {
    fn merge(&mut self, child: Self) {
        *self = child;
    }

    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

/// A list that may hold the same thing twice, such as `append`, is joined to the parent's.
impl<T> Merge for Vec<T> {
    fn merge(&mut self, child: Self) {
        self.extend(child);
    }

    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

pub trait Key: Merge {
    fn key(&self) -> String;

    /// Whether, in a child, it takes away the parent's entry.
    fn cancels(&self) -> bool {
        false
    }
}

impl Key for String {
    fn key(&self) -> String {
        self.clone()
    }
}

/// A list whose entries are merged with the parent's of the same key. Each keeps the index that it had in its file.
#[derive(Clone)]
pub struct Keyed<T>(pub Vec<(usize, T)>);

impl<T> Keyed<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, item)| item)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, item)| item)
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|(_, item)| keep(item));
    }
}

impl<T: Key> Merge for Keyed<T> {
    fn merge(&mut self, child: Self) {
        if child.is_unset() {
            return;
        }
        let mut places: HashMap<String, usize> = self.iter().map(Key::key).zip(0..).collect();
        for (index, item) in child.0 {
            match places.get(&item.key()) {
                Some(place) if item.cancels() => self.0[*place].1 = item,
                Some(place) => self.0[*place].1.merge(item),
                None => {
                    places.insert(item.key(), self.0.len());
                    self.0.push((index, item));
                }
            }
        }
    }

    fn is_unset(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize> Serialize for Keyed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Vec::deserialize(deserializer)?.into_iter().enumerate().collect()))
    }
}

/// Defines structs that are merged field by field, and in which `null` and an absent key are alike.
macro_rules! sections {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$meta])* #[serde(skip_serializing_if = "Merge::is_unset")] pub $field: $type,)*
        }

        impl Merge for $name {
            fn merge(&mut self, child: Self) {
                $(self.$field.merge(child.$field);)*
            }

            fn is_unset(&self) -> bool {
                $(self.$field.is_unset())&&*
            }
        }
    )*};
}

pub(super) use sections;
