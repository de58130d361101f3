//! Reads in `fromFile` and `fromEnv`, which the controller never does.

use std::{io::Read, os::unix::ffi::OsStringExt, path::Path};

use slipway_messages::{
    document::{self, Fault, MAX_BYTES},
    userdata::flatten_ignition,
    values::{Contents, Mode, Source},
};
use slipway_model::manifest::{
    Findings, Spec,
    concealed::is_reference,
    sources::{Place, places},
};

pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read {}: {error}", path.display()))? {
        size if size > MAX_BYTES => Err(format!("{} is larger than the limit of 1 MiB", path.display())),
        _ => Ok(bytes),
    }
}

/// Fills in each `content`. Its origin stays beside it, for messages.
pub fn read_in(spec: &mut Spec, directory: &Path) -> Vec<Fault> {
    for file in std::iter::once(&mut spec.control_plane).chain(&mut spec.pools).flat_map(|pool| &mut pool.files) {
        file.permissions = file.permissions.or(file.from_env.is_some().then_some(Mode::PRIVATE));
    }
    let mut faults = Vec::new();
    for Place { field, content, from_file, from_env } in places(spec) {
        faults.extend(fill(content, from_file, from_env, directory).err().map(|fault| fault.under(&field)));
    }
    faults
}

fn fill(
    content: &mut Option<Contents>,
    from_file: &Option<String>,
    from_env: &Option<String>,
    directory: &Path,
) -> Result<(), Fault> {
    let read = match (&content, from_file, from_env) {
        (_, None, None) => return Ok(()),
        (None, Some(path), None) => read_file(&directory.join(path)).map_err(|cause| Fault::new("fromFile", cause)),
        (None, None, Some(name)) => match std::env::var_os(name) {
            Some(value) if !value.is_empty() => Ok(value.into_vec()),
            _ => Err(Fault::new("fromEnv", format!("the variable {name} is not set, or is empty"))),
        },
        _ => Err(Fault::new("", "give only one of content, fromFile and fromEnv")),
    };
    read.map(|bytes| *content = Some(bytes.into()))
}

/// Fills in one `content`, and forgets where it came from.
pub fn resolve(source: &mut Source, directory: &Path) -> Result<(), Fault> {
    fill(&mut source.content, &source.from_file.take(), &source.from_env.take(), directory)
}

/// So that moving a file, or writing it inline, is no change to the cluster.
pub fn forget_origins(spec: &mut Spec) {
    for source in places(spec) {
        (*source.from_file, *source.from_env) = (None, None);
    }
}

/// Fetches what each Ignition config merges in, so that the controller is given one whole config and fetches nothing.
pub fn flatten(spec: &mut Spec) -> Findings {
    let (mut findings, fields) = (Findings::default(), spec.all_pools().map(|(field, _)| field).collect::<Vec<_>>());
    for (field, pool) in fields.iter().zip(std::iter::once(&mut spec.control_plane).chain(&mut spec.pools)) {
        let Some(source) = &mut pool.ignition else { continue };
        let Some(Ok(text)) = source.content.as_ref().map(|content| document::decode(content.bytes())) else { continue };
        if is_reference(text.as_bytes()) {
            continue;
        }
        let within = |fault: &Fault| Fault::new(format!("{field}.ignition"), fault.in_file(source.origin()));
        match flatten_ignition(&text, slipway_download::fetch_config) {
            Ok((whole, warnings)) => {
                findings.warnings.extend(warnings.iter().map(within));
                source.content = Some(whole.into());
            }
            Err(faults) => findings.faults.extend(faults.iter().map(within)),
        }
    }
    findings
}
