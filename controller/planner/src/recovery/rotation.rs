//! The key that Secrets are encrypted with. No API server writes with a new one before all can read it, and the old one
//! goes only when no Secret is under it.

use slipway_messages::{
    command::File,
    paths,
    values::{AbsolutePath, Mode, Secret},
};
use slipway_model::{
    pki::EncryptionKey,
    records::{Cluster, Rotation},
};

use crate::{Action, Change, rollout::turns::Turns};

pub fn config_file(cluster: &Cluster) -> File {
    let config = slipway_model::pki::encryption_config(&cluster.keys.encryption_keys);
    File { overwrite: false, ..File::new(AbsolutePath::known(paths::ENCRYPTION_CONFIG), config, Mode::PRIVATE) }
}

/// The keys in a file that [`config_file`] made.
pub fn keys_in(file: &File) -> Option<Vec<EncryptionKey>> {
    if file.path.as_str() != paths::ENCRYPTION_CONFIG {
        return None;
    }
    slipway_model::pki::encryption_keys_in(file.contents.as_ref()?.bytes())
}

pub fn rotate(old: &Cluster, secret: Secret) -> Cluster {
    let mut cluster = Cluster { rotation: Some(Rotation::Adding), ..old.clone() };
    let number = old.keys.encryption_keys.iter().map(EncryptionKey::next_number).max().unwrap_or(1);
    cluster.keys.encryption_keys.push(EncryptionKey { number, secret });
    cluster.revise(|_, member| member.is_control_plane() && member.leaving.is_none());
    cluster
}

pub fn next(turns: &Turns) -> Option<Action> {
    // Each phase begins only when every API server has restarted with the keys of the last.
    if !turns.are_control_planes_idle() {
        return None;
    }
    let cluster = turns.cluster;
    let next = match cluster.rotation? {
        Rotation::Adding => Some(Rotation::Switching),
        Rotation::Switching => Some(Rotation::Rewriting),
        Rotation::Rewriting if turns.observed.rewrites.get(&cluster.uid) == Some(&Ok(cluster.rewrite_mark())) => {
            Some(Rotation::Retiring)
        }
        Rotation::Rewriting => return Some(Action::RewriteSecrets),
        Rotation::Retiring => None,
    };
    Some(Action::Record(Change::Rotate(next)))
}
