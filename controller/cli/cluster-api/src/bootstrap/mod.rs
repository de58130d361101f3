//! The files, scripts, users and disks of a KubeadmConfigSpec.

mod adapters;
mod cloud_config;
mod encryption;
mod files;
mod ignition;
mod kube_vip;
mod patches;
mod scripts;
mod shell;

pub use encryption::Encryption;
pub use kube_vip::KubeVip;

use self::files::File;
use crate::{
    native::{Native, map},
    objects::Objects,
    pool::Pool,
    providers::Infrastructure,
};

pub struct Bootstrap {
    /// Fields of the pool.
    pub native: Native,
    pub encryption: Encryption,
    pub kube_vip: Option<KubeVip>,
}

impl Bootstrap {
    pub fn read<'a>(objects: &Objects<'a>, pool: &Pool<'a, '_>, infrastructure: &Infrastructure) -> Self {
        let config = &pool.config;
        config.key("verbosity").leave("has no effect: kubeadm's output is in the agent's journal");
        config.key("useExperimentalRetryJoin").leave("has no effect: Slipway tries a failed join again by itself");
        let is_ignition = config.key("format").one_of(&["cloud-config", "ignition"]) == Some("ignition");

        let read = |field| File::read(objects, pool, field, is_ignition);
        let mut files: Vec<File> = config.key("files").items().into_iter().map(read).collect();
        let encryption = Encryption::take(pool, &mut files, infrastructure.is_huawei());
        let kube_vip = pool.is_control_plane.then(|| KubeVip::take(config, &mut files)).flatten();
        let patches = patches::take(pool, &mut files);
        let (plain, mut others) = files::sort(files);

        let mut script = |key| scripts::read(config, key, is_ignition, kube_vip.is_some(), &mut others);
        let (before, after) = (script("preKubeadmCommands"), script("postKubeadmCommands"));
        let native = map! {
            "files": plain,
            "ignition": ignition::read(config, is_ignition),
            "cloudConfig": cloud_config::read(objects, pool, others, is_ignition),
            "patches": patches,
            "preKubeadmCommands": before,
            "postKubeadmCommands": after,
        };
        Self { native, encryption, kube_vip }
    }
}
