//! Finds all that keeps a document from being read. Serde stops at the first fault, so that part is taken out and the
//! rest is read again.

use serde::de::DeserializeOwned;

use super::{Fault, Node, Value, is_within};

const MAX_FAULTS: usize = 100;

pub struct Survey {
    pub faults: Vec<Fault>,
    /// The document without the parts that are at fault.
    rest: Node,
    /// Their fields.
    removed: Vec<String>,
}

impl Survey {
    /// Also gives what the rest reads as, if it does. `stand_ins` are fields that it cannot do without, and texts to take
    /// their place.
    pub fn of<T: DeserializeOwned>(document: &Node, stand_ins: &[(&str, &str)]) -> (Option<T>, Self) {
        let mut survey = Self { faults: Vec::new(), rest: document.clone(), removed: Vec::new() };
        loop {
            let fault = match survey.rest.read() {
                Ok(read) => return (Some(read), survey),
                Err(fault) => fault,
            };
            let field = fault.field.clone();
            if !survey.has_caused(&fault) {
                survey.faults.push(fault);
            }
            if survey.faults.len() == MAX_FAULTS {
                survey.faults.push(Fault::new("", format!("these are the first {MAX_FAULTS} faults")));
                return (None, survey);
            }
            let stand_in = stand_ins.iter().find(|(name, _)| *name == field).map(|(_, text)| *text);
            if survey.removed.contains(&field) || !survey.rest.take_out(&field, stand_in) {
                return (None, survey);
            }
            survey.removed.push(field);
        }
    }

    /// Whether this fault is there only because a part was taken out.
    fn has_caused(&self, fault: &Fault) -> bool {
        match fault.cause.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')) {
            Some(name) => {
                let (field, hint) = (Fault::new(name, "").under(&fault.field).field, format!("did you mean {name}?"));
                let is_misspelt = |other: &Fault| is_within(&other.field, &fault.field) && other.cause.ends_with(&hint);
                self.removed.iter().any(|other| other == field.trim_start_matches('.'))
                    || self.faults.iter().any(is_misspelt)
            }
            None => self.removed.iter().any(|field| is_within(field, &fault.field)),
        }
    }

    /// Of faults that were found in what the rest reads as, those that the document has too, by its own indices.
    pub fn confirm(&self, faults: Vec<Fault>) -> Vec<Fault> {
        let renumbered = faults.into_iter().map(|fault| Fault { field: self.rest.renumbered(&fault.field), ..fault });
        let is_near = |fault: &Fault, field: &String| is_within(field, &fault.field) || is_within(&fault.field, field);
        // As in "a is not in spec.zones".
        let names_a_shortened_list = |fault: &Fault| {
            let mut lists = self.removed.iter().filter_map(|field| Some(field.strip_suffix(']')?.rsplit_once('[')?.0));
            lists.any(|list| fault.cause.contains(list))
        };
        let is_meant = |fault: &Fault| {
            let name = fault.field.rsplit('.').next().unwrap_or_default();
            self.faults.iter().any(|other| other.cause.ends_with(&format!("did you mean {name}?")))
        };
        renumbered
            .filter(|fault| {
                !self.removed.iter().any(|field| is_near(fault, field))
                    && !is_meant(fault)
                    && !names_a_shortened_list(fault)
            })
            .collect()
    }
}

impl Node {
    /// False if it has no such field.
    fn take_out(&mut self, field: &str, stand_in: Option<&str>) -> bool {
        match (self.step(field), &mut self.value, stand_in) {
            (Some((index, "")), Value::List(items), _) => items[index].value = Value::Skipped,
            (Some((index, "")), Value::Map(entries), None) => drop(entries.remove(index)),
            (Some((index, "")), Value::Map(entries), Some(text)) => {
                entries[index].node.value = Value::Scalar { text: text.into(), plain: false }
            }
            (Some((index, rest)), Value::List(items), _) => return items[index].take_out(rest, stand_in),
            (Some((index, rest)), Value::Map(entries), _) => return entries[index].node.take_out(rest, stand_in),
            _ => return false,
        }
        true
    }

    /// With the items that were skipped counted again.
    fn renumbered(&self, field: &str) -> String {
        match (&self.value, self.step(field)) {
            (Value::List(items), Some((index, rest))) => {
                let mut read = items.iter().enumerate().filter(|(_, item)| !matches!(item.value, Value::Skipped));
                read.nth(index).map_or(field.into(), |(index, item)| format!("[{index}]{}", item.renumbered(rest)))
            }
            (Value::Map(entries), Some((index, rest))) => {
                format!("{}{}", &field[..field.len() - rest.len()], entries[index].node.renumbered(rest))
            }
            _ => field.into(),
        }
    }
}
