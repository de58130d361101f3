//! Lowers Ignition configs of specs 2.1 to 3.6. What a running system cannot do is refused by name.

mod config;
mod disks;
mod includes;
mod merge;
mod modes;
mod read;
mod resource;
mod sections;
mod units;
mod upgrade;
mod versions;

use self::{includes::Includes, read::Document};
use super::{Fetch, Lowered, lowering::Lowering};
use crate::{
    command::{Access, Remote},
    document::{Fault, MAX_BYTES},
};

/// For a config that refers to no remote config or CA, such as [`flatten_ignition`] returns. The error holds every
/// fault, each with its position in `text`.
pub fn lower_ignition(text: &str) -> Result<Lowered, Vec<Fault>> {
    lower(text, &mut |_: &Remote| Err("a remote config or CA is fetched by whoever reads the file, and was not".into()))
}

pub(super) fn lower(text: &str, fetch: &mut dyn Fetch) -> Result<Lowered, Vec<Fault>> {
    let (document, is_merged) = resolve(text, fetch)?;
    let lowered = lower_resolved(&document, is_merged)?;
    Ok(Lowered { warnings: [document.warnings, lowered.warnings].concat(), ..lowered })
}

/// One config that holds all that `text` merges in or is replaced by, and its CAs; and the warnings that
/// [`lower_ignition`] cannot give for that one. With nothing to resolve it is `text` itself, so that lines hold.
pub fn flatten_ignition(text: &str, mut fetch: impl Fetch) -> Result<(String, Vec<Fault>), Vec<Fault>> {
    let (mut document, is_merged) = resolve(text, &mut fetch)?;
    if !is_merged {
        return Ok((text.into(), Vec::new()));
    }
    lower_resolved(&document, true)?;
    units::networkd_to_files(&mut document.config);
    let flat = serde_json::to_string(&document.config).expect("a config has only text keys");
    match flat.len() > MAX_BYTES {
        true => {
            Err(vec![document.root.locate(Fault::new("ignition.config", "once merged, it passes the limit of 1 MiB"))])
        }
        false => Ok((flat, document.warnings)),
    }
}

fn resolve(text: &str, fetch: &mut dyn Fetch) -> Result<(Document, bool), Vec<Fault>> {
    let mut includes = Includes::new(fetch);
    let mut document = includes.resolve(text, &Access::default())?;
    if includes.has_fetched {
        // Each part has been read by the rules of its own spec. The result is stored and compared as text, so it
        // names the earliest spec that has all of its keys and modes.
        let spec = if modes::has_special_bits(&document.config) { modes::SPECIAL_BITS_SINCE } else { "3.5.0" };
        document.config.ignition.version = spec.into();
    }
    Ok((document, includes.has_fetched))
}

fn lower_resolved(Document { config, root, .. }: &Document, is_merged: bool) -> Result<Lowered, Vec<Fault>> {
    let access = includes::settings(&config.ignition, &Access::default()).map_err(|fault| vec![root.locate(fault)])?;
    let mut lowering = Lowering::new();
    sections::lower(config, &access, &mut lowering);
    // No one file has the lines of a merged config.
    let place = |faults: Vec<Fault>| match is_merged {
        true => faults
            .iter()
            .map(|fault| root.locate(Fault::new("ignition.config", format!("once merged, {fault}"))))
            .collect(),
        false => faults,
    };
    let lowered = lowering.finish(root).map_err(place)?;
    Ok(Lowered { warnings: place(lowered.warnings), ..lowered })
}
