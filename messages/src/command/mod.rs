//! The commands that an agent carries out. They are typed data, and refuse fields that they do not know.
//!
//! A *convergent* command describes a state: it can be checked, and running it twice changes nothing more.
//! A *once-only* command has an id, and starts only when the controller grants that id.

mod account;
mod file;
mod filesystem;
mod install;
mod kernel;
mod kubernetes;
mod network;
mod runtime;
mod shell;
mod takeover;
mod unit;
mod upkeep;
mod volume;
mod volume_options;

pub use account::*;
pub use file::*;
pub use filesystem::*;
pub use install::{Architecture, Artifact, BundleAccess, Checksum, Component, Install, Proxy, Runtime, Source};
pub use kernel::{KernelModule, KernelModules, SwapOff, Sysctl, SysctlName};
pub use kubernetes::{Kubeadm, KubeadmAction, KubeadmInput, KubeadmReset, KubeletCertificate, PatchName, Preflight};
pub use network::{Dns, Hostname, Interface, Network, NicName, StaticAddress};
pub use runtime::{Containerd, Login, Mirror, Registry, RegistryHost, SandboxImage, TrustedCas};
use serde::{Deserialize, Serialize};
pub use shell::Shell;
pub use takeover::{Takeover, TakeoverStage};
pub use unit::{DropinName, Unit};
pub use upkeep::{
    AgentUpgrade, EtcdErase, EtcdRestore, EtcdUnpack, Health, KubePart, KubeadmSettings, KubeadmUpload, Prefetch,
    PullImages, Reboot, Stamps,
};
pub use volume::{DiskIdentity, DiskSelector, Format, Luks, Volume, Wipe};
pub use volume_options::MountOption;

use crate::{
    document::{Fault, Node},
    values::CommandId,
};

macro_rules! commands {
    ($($tag:literal => $name:ident,)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "type")]
        pub enum Command {
            $(#[serde(rename = $tag)] $name($name),)*
        }

        $(impl From<$name> for Command {
            fn from(command: $name) -> Self {
                Self::$name(command)
            }
        })*

        impl Command {
            /// Reads a command that a person wrote. Serde's own handling of a tag would lose the positions.
            pub(crate) fn read(node: &Node) -> Result<Self, Fault> {
                let (tag, fields) = node.split_off("type")?;
                let command: Self = match tag.read::<String>().map_err(|fault| fault.under("type"))?.as_str() {
                    $($tag => fields.read().map(Self::$name),)*
                    other => Err(tag.fault(format!("unknown type {other:?}; expected one of {}", [$($tag),*].join(", ")))),
                }?;
                let faults = match &command {
                    Self::Volume(volume) => volume.faults(),
                    Self::Network(network) => network.faults(),
                    _ => Vec::new(),
                };
                faults.into_iter().next().map_or(Ok(command), |fault| Err(node.locate(fault)))
            }
        }

        /// What a command is called in plans, reports and events. It never holds a secret.
        impl std::fmt::Display for Command {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                match self {
                    $(Self::$name(command) => command.fmt(f),)*
                }
            }
        }
    };
}

commands! {
    "preflight" => Preflight,
    "hostname" => Hostname,
    "network" => Network,
    "trustedCAs" => TrustedCas,
    "install" => Install,
    "runtime" => Runtime,
    "containerd" => Containerd,
    "volume" => Volume,
    "wipe" => Wipe,
    "partitions" => Partitions,
    "filesystem" => Filesystem,
    "mount" => Mount,
    "group" => Group,
    "user" => User,
    "directory" => Directory,
    "file" => File,
    "link" => Link,
    "unit" => Unit,
    "kernelModules" => KernelModules,
    "sysctl" => Sysctl,
    "swapOff" => SwapOff,
    "kubeletCertificate" => KubeletCertificate,
    "kubeadm" => Kubeadm,
    "takeover" => Takeover,
    "kubeadmReset" => KubeadmReset,
    "kubeadmSettings" => KubeadmSettings,
    "kubeadmUpload" => KubeadmUpload,
    "prefetch" => Prefetch,
    "pullImages" => PullImages,
    "health" => Health,
    "etcdUnpack" => EtcdUnpack,
    "etcdRestore" => EtcdRestore,
    "etcdErase" => EtcdErase,
    "reboot" => Reboot,
    "agentUpgrade" => AgentUpgrade,
    "shell" => Shell,
}

impl Command {
    /// The id of a once-only command; none for a convergent one.
    pub fn id(&self) -> Option<&CommandId> {
        match self {
            Self::Kubeadm(Kubeadm { id, .. })
            | Self::KubeadmReset(KubeadmReset { id, .. })
            | Self::EtcdRestore(EtcdRestore { id, .. })
            | Self::EtcdErase(EtcdErase { id, .. })
            | Self::Reboot(Reboot { id, .. })
            | Self::AgentUpgrade(AgentUpgrade { id, .. })
            | Self::Wipe(Wipe { id, .. })
            | Self::Shell(Shell { id, .. }) => Some(id),
            _ => None,
        }
    }

    /// Whether it describes how the node is to stay, rather than something to do or to check on the way there.
    pub fn is_lasting(&self) -> bool {
        self.id().is_none()
            && !matches!(
                self,
                Self::Preflight(_)
                    | Self::Prefetch(_)
                    | Self::PullImages(_)
                    | Self::Health(_)
                    | Self::KubeadmUpload(_)
                    | Self::EtcdUnpack(_)
            )
    }

    /// Whether the two are about the same file, volume, unit or setting, whatever each asks of it.
    pub fn has_same_target(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Volume(one), Self::Volume(other)) => one.mount_path == other.mount_path,
            (Self::Partitions(one), Self::Partitions(other)) => one.device == other.device,
            (Self::Filesystem(one), Self::Filesystem(other)) => {
                let is_found_by_label = one.partition == Some(WhichPartition::Auto);
                (&one.device, one.partition) == (&other.device, other.partition)
                    && (!is_found_by_label || one.label == other.label)
            }
            (Self::Mount(one), Self::Mount(other)) => one.path == other.path,
            (Self::Group(one), Self::Group(other)) => one.name == other.name,
            (Self::User(one), Self::User(other)) => one.name == other.name,
            (Self::Directory(one), Self::Directory(other)) => one.path == other.path,
            (Self::File(one), Self::File(other)) => one.path == other.path,
            (Self::Link(one), Self::Link(other)) => one.path == other.path,
            (Self::Unit(one), Self::Unit(other)) => one.name == other.name,
            (Self::Shell(one), Self::Shell(other)) => one.name == other.name,
            // A list has at most one of each other kind.
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// The paths that this command would own.
    pub fn paths(&self) -> Vec<crate::values::AbsolutePath> {
        match self {
            Self::File(File { path, .. }) | Self::Directory(Directory { path, .. }) | Self::Link(Link { path, .. }) => {
                vec![path.clone()]
            }
            Self::Unit(unit) => unit.files().into_iter().map(|(path, _)| path).collect(),
            _ => Vec::new(),
        }
    }
}

fn yes() -> bool {
    true
}
