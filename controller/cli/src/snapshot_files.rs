//! `slipway etcd export` and `import`. Both work on the controller's directory, since a snapshot is too large for a request.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use slipway_installation::{directory::Keys, snapshot_file};
use slipway_messages::{
    query::Error,
    values::{Name, Sha256},
};
use slipway_model::{api::snapshots, records::Snapshot};

use crate::{Session, backups::Passphrase, bad_input, client::Client, snapshots::PATIENCE};

pub fn keys(session: &Session) -> Result<Keys> {
    ensure!(
        session.directory.is_controllers(),
        "this is done on the controller's own machine, by whoever can read its directory, and with no other --dir"
    );
    session.directory.keys()
}

pub async fn export(session: &Session, client: &Client, id: Name, to: &Path, passphrase: &Passphrase) -> Result<()> {
    let (keys, passphrase) = (keys(session)?, passphrase.read()?);
    if to.exists() {
        return Err(bad_input(format!("{} exists\nhelp: name a new file", to.display())));
    }
    let record = client.call(&snapshots::Export { snapshot: id.clone() }).await?.record;
    let snapshot: Snapshot = serde_json::from_str(record.expose()).map_err(|_| anyhow!("its record cannot be read"))?;
    snapshot_file::export(&keys, &session.directory.snapshots().path(&snapshot.sha256), &snapshot, to, &passphrase)?;
    session.output.print(&json!({"id": id, "file": to}), || format!("Wrote the snapshot {id} to {}.", to.display()))
}

pub async fn import(session: &Session, client: &Client, from: &Path, passphrase: &Passphrase) -> Result<()> {
    let (keys, blobs, name) = (keys(session)?, session.directory.snapshots(), from.display());
    let file = File::open(from).map_err(|error| bad_input(format!("cannot read {name}: {error}")))?;
    let is_stored = |sum: &Sha256| blobs.path(sum).canonicalize().ok() == from.canonicalize().ok();
    let named_sum: Option<Sha256> = from.file_name().and_then(|name| name.to_str()?.parse().ok());
    let stray = named_sum.clone().filter(is_stored);
    let sha256 = match stray.clone() {
        Some(sum) => sum,
        None if from.parent().is_some_and(|folder| folder.ends_with("snapshots")) && named_sum.is_some() => {
            return Err(bad_input(format!(
                "{name} is a controller's own file\nhelp: copy it into {}, and import it from there",
                blobs.0.display()
            )));
        }
        None => {
            let passphrase = passphrase.read()?;
            blobs.ensure_room(file.metadata()?.len())?;
            let added = blobs.add(None, async |to| snapshot_file::import(&keys, file, &passphrase, to)).await;
            added.map_err(|error| bad_input(format!("{name}: {error:#}")))?
        }
    };
    let imported = client.call_within(&snapshots::Import { sha256: sha256.clone() }, PATIENCE).await;
    // After any other failure, the controller may have taken it.
    let is_refused = |error: &anyhow::Error| error.downcast_ref::<Error>().is_some_and(|error| error.code < 500);
    if stray.is_none() && imported.as_ref().is_err_and(is_refused) {
        blobs.remove(&sha256)?;
    }
    let imported = imported.with_context(|| name.to_string())?;
    session.output.print(&imported, || format!("Imported it as the snapshot {} of {}.", imported.id, imported.cluster))
}
