//! What Slipway added to a list that others add to as well, so that it takes away only its own.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::commands::Pass;

pub struct Additions {
    key: String,
    recorded: BTreeSet<String>,
    pub missing: Vec<String>,
    /// Added by Slipway, and no longer wanted.
    pub withdrawn: Vec<String>,
}

impl Additions {
    pub fn compare(pass: &Pass, key: String, present: &[&str], wanted: &[&str]) -> Result<Self> {
        let recorded: BTreeSet<String> = pass.journal.get(&key)?.unwrap_or_default();
        let mut seen: BTreeSet<&str> = present.iter().copied().collect();
        let withdrawn = recorded.iter().filter(|item| seen.contains(item.as_str()) && !wanted.contains(&item.as_str()));
        let withdrawn = withdrawn.cloned().collect();
        let missing = wanted.iter().filter(|item| seen.insert(item)).map(|item| item.to_string()).collect();
        Ok(Self { key, recorded, missing, withdrawn })
    }

    /// Records around `change`, so that after a crash within it nothing of Slipway's passes for somebody else's.
    pub fn record(&self, pass: &mut Pass, change: impl FnOnce(&mut Pass) -> Result<()>) -> Result<()> {
        if self.missing.is_empty() && self.withdrawn.is_empty() {
            return Ok(());
        } else if !pass.applying {
            return change(pass);
        }
        let mut own: BTreeSet<&String> = self.recorded.iter().chain(&self.missing).collect();
        pass.journal.put(&self.key, &own)?;
        change(pass)?;
        own.retain(|item| !self.withdrawn.contains(item));
        pass.journal.put(&self.key, &own)
    }
}
