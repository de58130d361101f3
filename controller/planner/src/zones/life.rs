//! The phases of a zone, whoever makes its machines: a driver for a cluster of Slipway's, or ACK.

use slipway_model::records::{ZonePhase, ZoneRecord};

use crate::machines::Answer;

/// What a zone's phase asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ZoneTask {
    /// Make its network. The answer is [`Answer::Opened`].
    Open,
    /// Start a canary, and try it. The answer is [`Answer::Probed`].
    Prove,
    /// Remove the canary. The answer is [`Answer::Done`].
    Clear,
    /// Remove its machines, and then its network. The answer is [`Answer::Closed`].
    Close,
}

impl ZoneTask {
    pub fn of(zone: &ZoneRecord) -> Option<Self> {
        match zone.phase {
            ZonePhase::Opening => Some(Self::Open),
            ZonePhase::Proving => Some(Self::Prove),
            ZonePhase::Clearing => Some(Self::Clear),
            ZonePhase::Closing => Some(Self::Close),
            ZonePhase::Open | ZonePhase::Failed | ZonePhase::Closed => None,
        }
    }
}

/// The zone once its task has this answer, and what an event is to say of that. It is none if nothing is left of it.
pub fn zone_after(old: &ZoneRecord, answer: &Answer) -> (Option<ZoneRecord>, String) {
    let mut zone = old.clone();
    let news = match answer {
        // The network is stored before anything refers to it.
        Answer::Opened(network) => {
            (zone.phase, zone.network) =
                (if old.needs_canary { ZonePhase::Proving } else { ZonePhase::Open }, network.clone());
            "its network is made".into()
        }
        Answer::Probed(Ok(proofs)) => {
            (zone.phase, zone.proofs) = (ZonePhase::Clearing, proofs.clone());
            "its canary has passed".into()
        }
        Answer::Probed(Err(why)) => {
            (zone.phase, zone.failure) = (ZonePhase::Clearing, Some(why.clone()));
            "its canary has failed".into()
        }
        Answer::Done | Answer::Seen(_) | Answer::Unsupported if old.failure.is_some() => {
            zone.phase = ZonePhase::Failed;
            "its canary is gone, and it stays shut".into()
        }
        Answer::Done | Answer::Seen(_) | Answer::Unsupported => {
            zone.phase = ZonePhase::Open;
            "its canary is gone, and it is open".into()
        }
        Answer::Closed(kept) if kept.is_empty() => return (None, format!("zone {}: it is removed", old.zone.name)),
        Answer::Closed(kept) => {
            (zone.phase, zone.kept) = (ZonePhase::Closed, kept.clone());
            let ids = Vec::from_iter(kept.iter().map(|resource| resource.id.as_str())).join(", ");
            format!("it is removed, but for {ids}, which is in use")
        }
    };
    (Some(zone), format!("zone {}: {news}", old.zone.name))
}
