//! `write_files`.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use super::fields::{Fields, Modules, each};
use crate::{
    command::{Access, Account, Command, File, Part, Remote},
    document::{Fault, Node},
    userdata::{
        encoding::require_http,
        lowering::{Lowering, parse},
    },
    values::{AbsolutePath, Contents, Mode, Secret},
};

/// Returns the paths that are to wait for the packages.
pub fn write_files(modules: &mut Modules) -> BTreeSet<AbsolutePath> {
    let mut entries = Vec::new();
    modules.lower("write_files", |list, lowering| {
        each(list, lowering, |item, lowering| {
            entries.push(entry(item, lowering)?);
            Ok(Vec::new())
        })
    });
    let deferred = entries.iter().filter(|(_, deferred)| *deferred).map(|(file, _)| file.path.clone()).collect();
    // cloud-init writes one after another, so a later entry appends to an earlier one, or takes its place.
    entries.sort_by_key(|(_, deferred)| *deferred);
    let mut files = BTreeMap::<AbsolutePath, File>::new();
    for (file, _) in entries {
        match files.get_mut(&file.path) {
            Some(earlier) if !file.replaces() => {
                earlier.append_parts.extend(file.append_parts);
                earlier.mode = file.mode.or(earlier.mode);
                (earlier.user, earlier.group) =
                    (file.user.or(earlier.user.take()), file.group.or(earlier.group.take()));
            }
            _ => drop(files.insert(file.path.clone(), file)),
        }
    }
    modules.add("write_files", files.into_values().map(Command::File));
    deferred
}

/// The file, and whether it is deferred.
fn entry(item: &Node, lowering: &mut Lowering) -> Result<(File, bool), Fault> {
    let fields = Fields::of(item)?;
    let mut file = File::untouched(fields.require("path")?);
    (file.user, file.group) = owner(&fields.take::<String>("owner")?.unwrap_or_default())?;
    file.mode = fields.node("permissions").map(permissions).transpose().map_err(|fault| fault.under("permissions"))?;

    let encoding: String = fields.take("encoding")?.unwrap_or_default();
    let content = fields.take::<Contents>("content")?;
    let part = match fields.node("source") {
        Some(node) => {
            if content.is_some() {
                lowering.warn("content", "has no effect beside a source, even if that cannot be fetched");
            }
            Part::Source(Box::new(source(node).map_err(|fault| fault.under("source"))?))
        }
        None => Part::Contents(decode(content.unwrap_or_default(), &encoding, lowering)?),
    };
    if fields.flag("append")? {
        file.append_parts.push(part);
    } else {
        file.start_with(part);
        file.mode.get_or_insert(Mode::PUBLIC);
    }
    let deferred = fields.flag("defer")?;
    Ok((file, deferred))
}

/// `USER:GROUP`, of which either may be left out.
fn owner(text: &str) -> Result<(Option<Account>, Option<Account>), Fault> {
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    let account = |name: &str| (!["", "-1", "none"].contains(&name)).then(|| parse("owner", name)).transpose();
    Ok((account(user.trim())?, account(group.trim())?))
}

/// cloud-init reads text as octal, so '644' is not in doubt, as the number 644 is. '420' could be meant either way.
fn permissions(node: &Node) -> Result<Mode, Fault> {
    match (node.read::<serde_json::Value>()?.as_str(), node.read::<Mode>()) {
        (Some(text), Ok(_)) if !text.starts_with('0') => Err(node.fault(format!(
            "mode {text} in quotes could be octal or decimal: write octal with a leading zero, as 0644"
        ))),
        (Some(text), Err(fault)) => format!("0{text}").parse().map_err(|_| fault),
        (_, read) => read,
    }
}

fn decode(content: Contents, encoding: &str, lowering: &mut Lowering) -> Result<Contents, Fault> {
    let (gzip, base64) = match encoding.trim().to_lowercase().as_str() {
        "" | "text/plain" => (false, false),
        "b64" | "base64" => (false, true),
        "gz" | "gzip" => (true, false),
        "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => (true, true),
        _ => return Err(Fault::new("encoding", "not supported; expected base64, gzip or gzip+base64")),
    };
    let mut bytes = content.bytes().to_vec();
    if base64 {
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        bytes.truncate(bytes.iter().rposition(|byte| *byte != b'=').map_or(0, |last| last + 1));
        bytes = STANDARD_NO_PAD.decode(bytes).map_err(|_| Fault::new("content", "not valid base64"))?;
    }
    lowering.budget.unpack(bytes, gzip).map(Into::into).map_err(|cause| Fault::new("content", cause))
}

fn source(node: &Node) -> Result<Remote, Fault> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Source {
        uri: Secret,
        #[serde(default)]
        headers: BTreeMap<String, Secret>,
    }
    let Source { uri, headers } = node.read()?;
    require_http(uri.expose()).map_err(|cause| Fault::new("uri", cause))?;
    Ok(Remote { url: uri, headers, gzip: false, hash: None, access: Access::default() })
}
