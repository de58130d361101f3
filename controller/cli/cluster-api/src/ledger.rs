//! What became of each part of the input.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use slipway_messages::document::{Fault, Position};

/// One more is needed for each misspelt key that lies under another.
const MOST_READINGS: usize = 5;

/// A field of the input. One that is absent has the position of its nearest parent.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub position: Position,
    /// As in `Cluster/prod spec.paused`.
    pub field: String,
}

impl Origin {
    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault { position: Some(self.position), ..Fault::new(&self.field, cause) }
    }
}

#[derive(Default)]
pub struct Visit {
    /// It was used, noted or refused, with all that is under it.
    pub is_settled: bool,
    /// It was noted as having no effect.
    pub is_left: bool,
    /// The keys that were looked for in it.
    pub asked: BTreeSet<String>,
}

#[derive(Default)]
pub struct Ledger {
    pub visits: RefCell<BTreeMap<Origin, Visit>>,
    /// The first of each field. None is for a field that only suffers from a fault of its parent.
    pub faults: RefCell<BTreeMap<Origin, Option<String>>>,
    pub notes: RefCell<BTreeSet<(Origin, String)>>,
    /// Misspelt keys, each with the name that was meant.
    pub slips: RefCell<BTreeMap<Origin, String>>,
}

impl Ledger {
    /// A misspelt key is both unknown and missing, and what depends on it is at fault too. So the input is read again
    /// with each such key taken for the one that was meant, and only the spelling is reported.
    pub fn record<T>(read: impl Fn(&Self) -> T) -> (T, Self) {
        let (mut ledger, mut readings) = (Self::default(), 1);
        loop {
            let known = ledger.slips.borrow().len();
            let result = read(&ledger);
            if ledger.slips.borrow().len() == known || readings == MOST_READINGS {
                for (origin, meant) in ledger.slips.borrow().iter() {
                    ledger.faults.borrow_mut().insert(origin.clone(), Some(did_you_mean(meant)));
                }
                return (result, ledger);
            }
            (ledger, readings) = (Self { slips: ledger.slips, ..Self::default() }, readings + 1);
        }
    }
}

pub fn did_you_mean(name: &str) -> String {
    format!("unknown field; did you mean {name}?")
}
