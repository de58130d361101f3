//! Keeps the controller's newest revocations, so that restoring an older backup of it undoes none.

use anyhow::Result;
use slipway_messages::credentials::SealedRevocations;

use crate::journal::Journal;

const KEY: &str = "revocations";

/// Other nodes keep them too, so a copy that cannot be read is only one copy less.
pub fn kept(journal: &Journal) -> Option<SealedRevocations> {
    journal.get(KEY).ok().flatten()
}

pub fn keep(journal: &Journal, revocations: Option<&SealedRevocations>) -> Result<()> {
    match revocations {
        Some(revocations) => journal.put(KEY, revocations),
        None => journal.remove(KEY),
    }
}
