//! The result of a conversion, and the way back from a native field to the user's own.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use slipway_messages::document::{Fault, Node};

use crate::{
    ledger::{Ledger, Origin},
    native::{Native, Variable, View},
    variables::Lines,
};

/// Each costs a reading of the whole manifest.
const MOST_DROPPED: usize = 500;

pub struct Conversion {
    /// While there are any, the manifest has gaps and stand-ins, and is good only for finding more faults.
    pub faults: Vec<Fault>,
    /// What has no effect, or another than it has in Cluster API or kubeadm.
    pub notes: Vec<Fault>,
    manifest: Native,
    faulty: BTreeSet<Origin>,
    lines: Lines,
}

impl Conversion {
    pub(crate) fn new(manifest: Native, ledger: Ledger, lines: Lines) -> Self {
        let (faults, notes) = (ledger.faults.into_inner(), ledger.notes.into_inner());
        let told = faults.iter().filter_map(|(origin, cause)| Some(lines.restore(origin.fault(cause.as_ref()?))));
        Self {
            faults: told.collect(),
            notes: notes.into_iter().map(|(origin, text)| lines.restore(origin.fault(text))).collect(),
            manifest,
            faulty: faults.into_keys().collect(),
            lines,
        }
    }

    /// As [`Self::yaml`].
    pub fn json(&self) -> Value {
        json!(View { native: &self.manifest, hides: true })
    }

    /// The native manifest, with `fromEnv` for each of [`Self::variables`].
    pub fn yaml(&self) -> String {
        View { native: &self.manifest, hides: true }.yaml()
    }

    pub fn variables(&self) -> Vec<&Variable> {
        let by_name = self.manifest.variables().into_iter().map(|variable| (&variable.name, variable));
        by_name.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Reads the manifest into its type. Serde stops at the first value that does not fit, so each such value is added
    /// to the faults and dropped, until the rest can be read. None always comes with a fault.
    pub fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        for _ in 0..MOST_DROPPED {
            let whole = json!(View { native: &self.manifest, hides: false });
            let fault = match Node::parse(&whole.to_string()).and_then(|tree| tree.read()) {
                Ok(manifest) => return Some(manifest),
                Err(fault) => fault,
            };
            let is_consequence = fault.field.is_empty() && !self.faults.is_empty();
            if let Some(own) = self.locate(fault.clone()).filter(|own| !is_consequence && !self.faults.contains(own)) {
                self.faults.push(own);
            }
            if fault.field.is_empty() {
                break;
            }
            self.manifest.drop_field(&fault.field);
        }
        None
    }

    /// Moves a fault from a native field to the user's. None if it only follows from one of [`Self::faults`].
    pub fn locate(&self, fault: Fault) -> Option<Fault> {
        let (mut trail, mut cause) = (self.manifest.trail(&fault.field), fault.cause.as_str());
        if let (Some(document), Some((field, inner))) = (&trail.last()?.document, within_content(cause)) {
            let below = document.trail(field);
            cause = if below.len() > 1 { inner } else { cause };
            trail.extend(below);
        }
        let is_faulty = |native: &Native| {
            native.is_dropped || native.origin.as_ref().is_some_and(|origin| self.faulty.contains(origin))
        };
        let has_gap = trail.last()?.children().any(|child| child.is_absent() && child.holds(&is_faulty));
        if !self.faults.is_empty() && (has_gap || trail.iter().any(|native| is_faulty(native))) {
            return None;
        }
        Some(match trail.iter().rev().find_map(|native| native.origin.as_ref()) {
            Some(origin) => self.lines.restore(origin.fault(cause)),
            None => Fault { position: None, ..fault },
        })
    }
}

/// The field and cause of `content:LINE:COLUMN: FIELD: CAUSE`, whose line is in text that the user never saw.
fn within_content(cause: &str) -> Option<(&str, &str)> {
    cause.strip_prefix("content:")?.split_once(' ')?.1.split_once(": ")
}
