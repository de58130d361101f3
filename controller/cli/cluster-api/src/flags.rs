//! A program's flags: a map in v1beta1, and a list of name and value in v1beta2.

use std::collections::HashSet;

use crate::{
    field::Field,
    native::{Native, map},
};

#[derive(Clone)]
pub struct Flag<'a> {
    pub name: &'a str,
    pub value: Field<'a>,
}

pub fn read<'a>(field: &Field<'a>) -> Vec<Flag<'a>> {
    if field.is_map() {
        let flag = |(name, value): (&'a str, Field<'a>)| {
            value.text();
            Flag { name, value }
        };
        return field.entries().into_iter().map(flag).collect();
    }
    let flag = |item: &Field<'a>| {
        let value = item.key("value");
        value.text();
        Some(Flag { name: item.key("name").required().text()?, value })
    };
    field.items().iter().filter_map(flag).collect()
}

/// A map, unless a flag is repeated.
pub fn write(flags: &[Flag], another: Option<(&str, Native)>) -> Native {
    let all: Vec<_> = flags.iter().map(|flag| (flag.name, flag.value.copy_or_empty())).chain(another).collect();
    let mut names = HashSet::new();
    match all.iter().all(|(name, _)| names.insert(*name)) {
        true => Native::map(all),
        false => all.into_iter().map(|(name, value)| map! {"name": name, "value": value}).collect::<Vec<_>>().into(),
    }
}

/// Whether cloud-init or a script was to fill it in on each node.
pub fn is_templated(text: &str) -> bool {
    ["{{", "{%", "${"].iter().any(|mark| text.contains(mark))
}

impl Flag<'_> {
    /// For what every program's flags have in common.
    pub fn passes(&self) -> bool {
        if self.name == "cloud-provider" && self.value.peek() == "external" {
            self.value.leave(
                "left out: nodes would take no pods until a cloud controller manager ran, and none is installed",
            );
            return false;
        } else if is_templated(self.value.peek()) {
            self.value.refuse("a flag is the same on every node, and cannot be a template");
        }
        true
    }
}
