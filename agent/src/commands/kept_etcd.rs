//! etcd's data, which a reset or a restore moves aside, and which only an operator erases.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use slipway_messages::{
    command::EtcdErase,
    facts::KeptEtcd,
    paths,
    values::{CommandId, Mode},
};

use super::Context;
use crate::{facts, host::Host, journal::Journal, runner};

/// All that etcd keeps is in this one entry of its directory.
pub const ETCD_MEMBER: &str = "/var/lib/etcd/member";

const PREFIX: &str = "etcd-before-";

fn directory(journal: &Journal, before: &CommandId) -> PathBuf {
    journal.directory().join(format!("{PREFIX}{before}"))
}

fn cluster_key(before: &CommandId) -> String {
    format!("{PREFIX}{before}/cluster")
}

/// An entry with a mount in it stays. So does all but etcd's own, if the directory may have another use.
pub fn set_aside(context: &Context, before: &CommandId) -> Result<()> {
    let (host, aside) = (&context.host, &directory(&context.journal, before));
    let (data, mut names) = (Path::new(paths::ETCD_DIR), host.list(paths::ETCD_DIR)?);
    let own = if host.is_shared(data)? { Path::new(ETCD_MEMBER) } else { data };
    names.retain(|name| data.join(name).starts_with(own));
    if names.is_empty() {
        return Ok(());
    }
    if let Some(process) = host.process_using(own)? {
        bail!("{process} still uses {}", own.display());
    }
    host.make_directory(aside, Mode::from_bits(0o700))?;
    host.make_directory(aside.join("data"), Mode::from_bits(0o700))?;
    if let Some(cluster) = runner::stored_progress(&context.journal).cluster {
        context.journal.put(&cluster_key(before), &cluster)?;
    }
    // The Secrets in the data cannot be read without it.
    if let Some(config) = host.read(paths::ENCRYPTION_CONFIG)? {
        host.write(aside.join("encryption.yaml"), &config, Mode::PRIVATE)?;
    }
    for name in &names {
        if host.mount_within(&data.join(name))?.is_none() {
            host.move_tree(&data.join(name), &aside.join("data").join(name))?;
        }
    }
    Ok(())
}

pub fn list(host: &Host, journal: &Journal) -> Vec<KeptEtcd> {
    let names = host.list(journal.directory()).unwrap_or_default();
    let commands = names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok());
    let kept = commands.map(|before| KeptEtcd {
        path: directory(journal, &before).display().to_string(),
        cluster: journal.get(&cluster_key(&before)).ok().flatten(),
        before,
    });
    kept.collect()
}

pub fn erase(context: &Context, erase: &EtcdErase) -> Result<()> {
    let (host, _alone) = (&context.host, context.lock_changes()?);
    for path in erase.before.iter().map(|before| directory(&context.journal, before)) {
        if let Some(place) = left_behind(host, &path) {
            bail!(
                "some of etcd's data is behind a link or a mount, in {}, and nothing is deleted through one\n\
                 help: remove that yourself, and erase again",
                place.display()
            );
        }
        host.remove_tree(&path)?;
        ensure!(!host.exists(&path), "{} holds a mount, and nothing is deleted across one", path.display());
    }
    Ok(())
}

/// Where [`set_aside`] has left data that was behind a mount or a link.
fn left_behind(host: &Host, aside: &Path) -> Option<PathBuf> {
    let moved = host.resolve(aside.join("data")).join("member");
    let linked = Some(host.resolve(&moved)).filter(|target| *target != moved);
    let in_place = (!facts::traces(host).configured).then(|| ETCD_MEMBER.into());
    linked.into_iter().chain(in_place).find(|place: &PathBuf| host.exists(place))
}
