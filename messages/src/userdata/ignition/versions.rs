//! Which spec has which key. A key of another spec has no effect, as in Ignition.

use crate::document::{Fault, Node};

const VERSIONS: [&str; 10] = ["2.1.0", "2.2.0", "2.3.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0", LATEST];
const LATEST: &str = "3.6.0";

/// The first and the last spec, and the keys that only those and the ones between them have.
const LIMITED: [(&str, &str, &str); 8] = [
    (
        "2.1.0",
        "2.3.0",
        "networkd ignition.config.append systemd.units.enable passwd.users.create storage.filesystems.{name,mount} \
         storage.{files,directories,links}.filesystem storage.disks.partitions.{size,start}",
    ),
    ("2.2.0", "2.3.0", "networkd.units.dropins"),
    ("2.2.0", LATEST, "ignition.security storage.files.append storage.{files,directories,links}.overwrite"),
    ("2.3.0", LATEST, "storage.disks.partitions.{sizeMiB,startMiB,shouldExist,wipePartitionEntry}"),
    ("3.0.0", LATEST, "ignition.config.merge storage.filesystems.{device,format,wipeFilesystem,label,uuid,options}"),
    (
        "3.1.0",
        LATEST,
        "ignition.proxy storage.filesystems.mountOptions storage.files.{contents,append}.httpHeaders \
         ignition.{config.merge,config.append,config.replace,security.tls.certificateAuthorities}.{compression,httpHeaders}",
    ),
    ("3.2.0", LATEST, "storage.luks storage.disks.partitions.resize passwd.{users,groups}.shouldExist"),
    ("3.3.0", LATEST, "kernelArguments"),
];

/// Keys that `config` would read, because two places share a type, and that no spec has there.
const IN_NO_SPEC: &str = "storage.{files,directories}.{target,hard} storage.{directories,links}.{contents,append} \
    storage.links.mode storage.filesystems.create storage.filesystems.mount.{name,mount,path,mountOptions} \
    networkd.units.{enable,enabled,mask} passwd.users.create.{name,create,shouldExist,passwordHash,sshAuthorizedKeys}";

pub const UNKNOWN: &str = "unknown key, which has no effect";

pub fn version(root: &Node) -> Result<&'static str, Fault> {
    if root.get("variant").is_some() && root.get("ignition").is_none() {
        return Err(Fault::new("variant", "this is a Butane config\nhelp: turn it into Ignition with `butane`"));
    }
    let given = root.get("ignition").and_then(|meta| meta.get("version")?.read::<String>().ok());
    VERSIONS.into_iter().find(|known| given.as_deref() == Some(known)).ok_or_else(|| {
        let found = given.map_or("is missing".into(), |version| format!("{version:.32} is not supported"));
        Fault::new("ignition.version", format!("{found}; expected 2.1.0 to 2.3.0, or 3.0.0 to {LATEST}"))
    })
}

/// Takes out the keys that `version` does not have, with a warning for each.
pub fn remove_foreign_keys(root: &mut Node, version: &str) -> Vec<Fault> {
    let foreign = LIMITED.iter().filter(|(first, last, _)| !(*first..=*last).contains(&version));
    let causes = foreign.map(|(first, last, keys)| {
        (*keys, format!("unknown key in spec {version}, which has no effect; it belongs to {first} to {last}"))
    });
    let mut warnings = Vec::new();
    for (keys, cause) in causes.chain([(IN_NO_SPEC, UNKNOWN.into())]) {
        let removed = keys.split_whitespace().flat_map(expand).flat_map(|path| root.remove(&path));
        warnings.extend(removed.map(|fault| Fault { cause: cause.clone(), ..fault }));
    }
    warnings
}

/// `a.{b,c}` is `a.b` and `a.c`.
fn expand(pattern: &str) -> Vec<String> {
    match pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?))) {
        Some((before, (choices, after))) => {
            choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
        }
        None => vec![pattern.into()],
    }
}
