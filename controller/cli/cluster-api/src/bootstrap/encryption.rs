//! The file and flag for encryption at rest, in whose place Slipway has its own.

use std::path::Path;

use slipway_messages::{document::Node, paths};

use super::files::File;
use crate::{field::Field, flags, pool::Pool};

/// Where the HCS and DCS providers write theirs, over whatever the manifest has there.
const PLACEHOLDER: &str = "/etc/kubernetes/encryption-provider.conf";

pub struct Encryption {
    /// What was mounted only for the file's sake.
    mounts: Vec<String>,
}

impl Encryption {
    pub const FLAG: &str = "encryption-provider-config";

    pub fn take(pool: &Pool, files: &mut Vec<File>, is_huawei: bool) -> Self {
        let flags = flags::read(&pool.config.get("clusterConfiguration.apiServer.extraArgs"));
        let flag = flags.iter().find(|flag| flag.name == Self::FLAG).map(|flag| &flag.value);
        flag.inspect(|flag| flag.leave("left out: Slipway encrypts Secrets with a key of its own, and sets this flag"));
        let named = flag.map(|flag| flag.peek());
        for file in files.extract_if(.., |file| Some(file.path) == named || file.path == PLACEHOLDER) {
            file.field.pardon();
            if !(is_huawei && file.path == PLACEHOLDER) && asks_for_more(file.text()) {
                file.field.refuse(
                    "Slipway encrypts only Secrets, with a key of its own, and this asks for a KMS or for more",
                );
            } else {
                file.field.leave("not written: Slipway encrypts Secrets with a key of its own");
            }
        }
        Self::without(named, &files.iter().map(|file| file.path).collect::<Vec<_>>())
    }

    /// For a ClusterConfiguration that stands alone, whose files are on its nodes.
    pub fn unseen(settings: &Field) -> Self {
        let flags = flags::read(&settings.get("apiServer.extraArgs"));
        let (own, others): (Vec<_>, Vec<_>) = flags.iter().partition(|flag| flag.name == Self::FLAG);
        for flag in &own {
            flag.value.leave(
                "left out: Slipway encrypts Secrets with a key of its own, and uses no KMS or key that this file names",
            );
        }
        let in_use: Vec<&str> = others.iter().map(|flag| flag.value.peek()).collect();
        Self::without(own.first().map(|flag| flag.value.peek()), &in_use)
    }

    /// The file's directory stays mounted if one of the paths `in_use` lies in it.
    fn without(file: Option<&str>, in_use: &[&str]) -> Self {
        let is_left_empty = |directory: &&Path| {
            in_use.iter().chain(&[paths::PKI_DIR]).all(|path| !Path::new(path).starts_with(directory))
        };
        let directory = file.and_then(|path| Path::new(path).parent().filter(is_left_empty)?.to_str());
        Self { mounts: file.into_iter().chain(directory).map(String::from).collect() }
    }

    pub fn needs_no_mount_of(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| Path::new(mount) == Path::new(path))
    }
}

fn asks_for_more(text: &str) -> bool {
    let list = |node: &Node, key: &str| node.get(key).and_then(Node::items).unwrap_or_default().to_vec();
    let groups = Node::parse(text).map(|root| list(&root, "resources")).unwrap_or_default();
    groups.iter().any(|group| {
        list(group, "resources").iter().any(|resource| resource.text() != Some("secrets"))
            || list(group, "providers").iter().any(|provider| provider.get("kms").is_some())
    })
}
