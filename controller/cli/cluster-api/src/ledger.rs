//! What became of each part of the input.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use slipway_messages::document::{Fault, Position};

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
    /// The keys that were looked for in it.
    pub asked: BTreeSet<String>,
}

#[derive(Default)]
pub struct Ledger {
    pub visits: RefCell<BTreeMap<Origin, Visit>>,
    /// The first of each field. None is for a field that only suffers from a fault of its parent.
    pub faults: RefCell<BTreeMap<Origin, Option<String>>>,
    pub notes: RefCell<BTreeSet<(Origin, String)>>,
}
