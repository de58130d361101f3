//! Which keys sign nodes' JWTs, and when one is given up.
//!
//! A JWT never expires, so a revocation must stay at the broker for as long as the key that signed the JWT does. To
//! keep that list short, nodes move to a new key from time to time, and the old one goes with its revocations.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_messages::values::NodeName;

/// The generation of a node that holds a legacy JWT.
pub const LEGACY: u64 = 0;
/// How many nodes are revoked under one key before there is a new one. Twice as many must fit in the account's JWT,
/// where each verb of each user takes room too.
pub const ROTATE_AFTER: usize = 1500;
pub const KEEPERS: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Signers {
    /// The generation that signs now.
    pub newest: u64,
    /// Those that the broker still takes.
    pub older: BTreeSet<u64>,
    pub legacy: Legacy,
    /// The nodes that have been chosen to keep the newest revocations.
    pub keepers: BTreeSet<NodeName>,
    /// After a restore, no user but the first is admitted until most of these nodes have handed in what they keep.
    pub awaited: BTreeSet<NodeName>,
    /// Until then, whether that restore has brought new keys, so that what they keep is sealed with the last ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_rotation: bool,
}

/// What becomes of the JWTs that Slipway 0.1 issued.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Legacy {
    /// A node's is revoked once it has a new one. A person's allows no more than their role, and stays.
    Honoured,
    /// The store may not know of all that were issued. They are refused as soon as no node depends on one.
    Retiring,
    Retired,
}

impl Default for Signers {
    fn default() -> Self {
        Self {
            newest: 1,
            older: BTreeSet::new(),
            legacy: Legacy::Honoured,
            keepers: BTreeSet::new(),
            awaited: BTreeSet::new(),
            follows_rotation: false,
        }
    }
}

impl Signers {
    pub fn generations(&self) -> Vec<u64> {
        self.older.iter().copied().chain([self.newest]).collect()
    }

    /// Whether the broker would take a JWT of this generation, or of an earlier one.
    pub fn honours_any_up_to(&self, generation: u64) -> bool {
        generation >= *self.older.first().unwrap_or(&self.newest)
    }

    /// A generation is named by the time, so that one begun after a restore is none that the backup has missed.
    pub fn rotated(mut self, now: Timestamp) -> Self {
        self.older.insert(self.newest);
        self.newest = now.as_second().unsigned_abs().max(self.newest + 1);
        self
    }

    /// Without the keys that no node depends on. `held` has the generations that nodes hold.
    pub fn pruned(mut self, held: &BTreeSet<u64>) -> Self {
        self.older.retain(|generation| held.contains(generation));
        if self.legacy == Legacy::Retiring && !held.contains(&LEGACY) {
            self.legacy = Legacy::Retired;
        }
        self
    }

    /// With one key less, for when the revocations do not fit. Its holders get new JWTs over HTTPS. `pinned` has the
    /// generations of the nodes whose agents cannot, and those stay.
    pub fn shed(mut self, pinned: &BTreeSet<u64>) -> Option<Self> {
        if let Some(oldest) = self.older.difference(pinned).next().copied() {
            self.older.remove(&oldest);
            return Some(self);
        }
        (self.legacy != Legacy::Retired && !pinned.contains(&LEGACY))
            .then_some(Self { legacy: Legacy::Retired, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_key_and_its_revocations_stay_until_its_last_node_has_moved() {
        let signers = Signers::default().rotated(at(500)).pruned(&[1, 500].into());
        assert_eq!(signers.generations(), [1, 500]);
        assert!(signers.honours_any_up_to(1));
        let signers = signers.pruned(&[500].into());
        assert_eq!(signers.generations(), [500]);
        assert!(!signers.honours_any_up_to(1) && signers.honours_any_up_to(500));
    }

    #[test]
    fn a_clock_that_went_back_brings_no_old_key_back() {
        assert_eq!(Signers::default().rotated(at(500)).rotated(at(1)).generations(), [1, 500, 501]);
    }

    #[test]
    fn legacy_jwts_are_never_retired_under_a_node_that_holds_one() {
        let (retiring, held) = (Signers { legacy: Legacy::Retiring, ..Signers::default() }, [LEGACY].into());
        assert_eq!(retiring.clone().pruned(&held).legacy, Legacy::Retiring);
        assert_eq!(retiring.clone().shed(&held), None);
        assert_eq!(retiring.pruned(&[1].into()).legacy, Legacy::Retired);
    }

    #[test]
    fn sheds_the_oldest_key_first_and_legacy_jwts_last() {
        let pinned = BTreeSet::new();
        let signers = Signers::default().rotated(at(500)).shed(&pinned).unwrap();
        assert_eq!((signers.generations(), signers.legacy), (vec![500], Legacy::Honoured));
        let signers = signers.shed(&pinned).unwrap();
        assert_eq!(signers.legacy, Legacy::Retired);
        assert_eq!(signers.shed(&pinned), None);
    }

    #[test]
    fn never_sheds_the_key_of_an_agent_that_can_take_no_other() {
        let signers = Signers::default().rotated(at(500)).rotated(at(600)).shed(&[1].into()).unwrap();
        assert_eq!(signers.generations(), [1, 600]);
    }
}
