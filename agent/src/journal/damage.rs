//! Records that cannot be read: finding them, keeping them, and what an operator can do about each.

use std::{fmt, path::Path};

use anyhow::Result;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Journal, decode};

/// The one record without which the agent cannot even say that something is wrong, so it is written twice.
pub(super) const IDENTITY: &str = "identity";
pub(super) const SPARE_IDENTITY: &str = "identity.spare";

#[derive(Debug)]
pub struct Damaged {
    /// The file, and what is wrong with it.
    pub fault: String,
    pub remedy: &'static str,
}

impl Damaged {
    pub(super) fn new(key: &str, path: &Path, cause: &str) -> Self {
        Self { fault: format!("{} {cause}", path.display()), remedy: remedy(key.split('/').next().unwrap_or(key)) }
    }
}

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}\nhelp: {}", self.fault, self.remedy)
    }
}

impl std::error::Error for Damaged {}

fn remedy(kind: &str) -> &'static str {
    match kind {
        IDENTITY => {
            "restart the agent, which has a spare copy; if that is damaged too, move the file away, \
             run `slipway node remove` for this node, and join it again"
        }
        "assignment" | "revocations" => "nothing is needed: the controller sends it again",
        "progress" => "nothing is needed: the agent checks each command again, and repeats none that runs once",
        "trial" => "nothing is needed: the next upgrade of the agent replaces it",
        "once" => {
            "its command may have run, and is not run again by itself; see what it did, and order it anew if need be; \
             move the file away once no assignment or run has that command"
        }
        "scripts" => "see whether the script has run; if it is to run again, move the file away",
        "kubeadm" => {
            r#"if Slipway ran kubeadm here, replace the file with {"format":1,"record":{"cluster":"UID","runsEtcd":true}}, where UID is the cluster's in assignment.json; on a worker, with false"#
        }
        "stamps" => {
            r#"replace the file with {"format":1,"record":{}}; each part of this node's Kubernetes is then restarted once"#
        }
        "as-found" => "move the file away; the conversion can then go on, but this node can no longer be put back",
        "restored" => "move the file away, and order the restore anew",
        "volumes" => "see that the volume's disk is attached, and move the file away; the volume is found on its disk",
        "filesystems" | "tables" | "blank-disks" => {
            "see that each device in the user data still names the right disk, and move the file away"
        }
        "paths" => "move the file away; if the user data appends to that path, first take its addition out",
        _ => "move the file away; the command then runs again, but no longer undoes what it had added before",
    }
}

impl Journal {
    /// Each file that holds no record at all.
    pub fn damaged(&self) -> Vec<Damaged> {
        let names = self.host.list(&self.directory).unwrap_or_default();
        let keys = names.iter().flat_map(|name| match name.strip_suffix(".json") {
            Some(key) => vec![key.into()],
            None => self.keys(name).unwrap_or_default().iter().map(|key| format!("{name}/{key}")).collect(),
        });
        keys.filter_map(|key: String| self.get::<IgnoredAny>(&key).err()?.downcast().ok()).collect()
    }

    pub fn keep_if_damaged<T: DeserializeOwned>(&self, key: &str) -> Result<()> {
        if self.get::<T>(key).is_err() { self.keep(key) } else { Ok(()) }
    }

    /// Gives the file a second name, so that it outlasts its replacement and the record is at no moment absent.
    pub fn keep(&self, key: &str) -> Result<()> {
        let path = self.path(key);
        let Some((_, inode)) = self.host.entry(&path)?.map(|entry| entry.identity) else { return Ok(()) };
        let kept = path.with_added_extension(format!("damaged-{inode}"));
        if self.host.exists(&kept) { Ok(()) } else { self.host.hard_link(kept, path) }
    }

    /// For an identity that has been seen to work.
    pub fn refresh_spare_identity(&self) -> Result<()> {
        match self.host.read(self.path(IDENTITY))? {
            Some(bytes) if self.spare_identity().as_ref() != Some(&bytes) => {
                self.put_file(SPARE_IDENTITY, &bytes).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// For one that does not work. False if there is nothing else to try.
    pub fn use_spare_identity(&self) -> Result<bool> {
        let current = self.host.read(self.path(IDENTITY)).unwrap_or_default();
        let Some(spare) = self.spare_identity().filter(|spare| Some(spare) != current.as_ref()) else {
            return Ok(false);
        };
        self.keep(IDENTITY)?;
        self.put_file(&format!("{IDENTITY}.json"), &spare).map(|_| true)
    }

    fn spare_identity(&self) -> Option<Vec<u8>> {
        let bytes = self.host.read(self.directory.join(SPARE_IDENTITY)).ok()?;
        bytes.filter(|bytes| decode::<IgnoredAny>(bytes).is_ok())
    }
}
