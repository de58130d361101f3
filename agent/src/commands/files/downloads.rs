//! A file's remote sources, which can be fetched ahead of the change that needs them.

use std::fs;

use anyhow::Result;
use slipway_messages::command::{File, Part, Remote};

use super::regular;
use crate::commands::{Context, Pass};

/// One open file for each remote source, in their order.
pub struct Downloads(pub(super) Vec<fs::File>);

pub(super) fn remotes(file: &File) -> impl Iterator<Item = &Remote> {
    let appended = file.append_parts.iter().filter_map(|part| match part {
        Part::Source(remote) => Some(&**remote),
        Part::Contents(_) => None,
    });
    file.source.as_deref().into_iter().chain(appended)
}

pub(super) fn fetch(file: &File) -> Result<Downloads> {
    remotes(file).map(slipway_download::fetch_file).collect::<Result<_>>().map(Downloads)
}

impl Context {
    /// What `file` needs from servers. None if it needs nothing, or is as it should be.
    pub fn download(&self, file: &File) -> Result<Option<Downloads>> {
        let is_needed = remotes(file).next().is_some() && !regular::has_its_contents(&self.checking(), file)?;
        is_needed.then(|| fetch(file)).transpose()
    }

    pub fn apply_downloaded(&self, file: &File, downloads: Downloads) -> Result<Vec<String>> {
        let _alone = self.lock_changes()?;
        let mut pass = Pass { applying: true, ..self.checking() };
        regular::converge(&mut pass, file, Some(downloads)).map(|()| pass.differences)
    }
}
