//! The shape of an Ignition config, with the keys of every spec. `versions` says which spec has which.

use std::{collections::HashSet, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, value::SeqAccessDeserializer},
};

use super::merge::{Key, Keyed, Merge, sections};
use crate::values::Secret;

/// What Slipway refuses is read only far enough to name it.
type Refused = Vec<serde_json::Value>;

sections! {
    Config { ignition: Meta, storage: Storage, systemd: Units, networkd: Units, passwd: Passwd, kernel_arguments: Arguments, }
    Meta { version: String, config: Includes, timeouts: Timeouts, security: Security, proxy: Proxy, }
    Includes { merge: Vec<Resource>, append: Vec<Resource>, replace: Resource, }
    Timeouts { http_response_headers: Option<u32>, http_total: Option<u32>, }
    Security { tls: Tls, }
    Tls { certificate_authorities: Keyed<Resource>, }
    Proxy { http_proxy: Option<Secret>, https_proxy: Option<Secret>, no_proxy: Vec<String>, }
    Arguments { should_exist: Refused, should_not_exist: Refused, }

    Resource { source: Option<Secret>, compression: Option<String>, http_headers: Keyed<Header>, verification: Verification, }
    Header { name: String, value: Option<Secret>, }
    Verification { hash: Option<String>, }

    Storage {
        disks: Keyed<Disk>,
        raid: Refused,
        luks: Refused,
        filesystems: Keyed<Filesystem>,
        files: Keyed<Node>,
        directories: Keyed<Node>,
        links: Keyed<Node>,
    }
    Disk { device: String, wipe_table: Option<bool>, partitions: Keyed<Partition>, }
    Partition {
        label: Option<String>,
        number: Option<u8>,
        #[serde(rename = "sizeMiB")]
        size_mib: Option<Written>,
        #[serde(rename = "startMiB")]
        start_mib: Option<Written>,
        size: Option<u64>,
        start: Option<u64>,
        type_guid: Option<String>,
        guid: Option<String>,
        wipe_partition_entry: Option<bool>,
        should_exist: Option<bool>,
        resize: Option<bool>,
    }
    Filesystem {
        device: String,
        format: Option<String>,
        path: Option<String>,
        wipe_filesystem: Option<bool>,
        label: Option<String>,
        uuid: Option<String>,
        options: Vec<String>,
        mount_options: Vec<String>,
        name: Option<String>,
        mount: Option<Box<Filesystem>>,
        create: Option<Mkfs>,
    }
    Mkfs { force: Option<bool>, options: Vec<String>, }
    /// A file, a directory or a link.
    Node {
        path: String,
        filesystem: Option<String>,
        overwrite: Option<bool>,
        user: Owner,
        group: Owner,
        mode: Option<Written>,
        contents: Resource,
        append: Append,
        target: Option<String>,
        hard: Option<bool>,
    }
    Owner { id: Option<u32>, name: Option<String>, }

    Units { units: Keyed<Unit>, }
    Unit {
        name: String,
        enable: Option<bool>,
        enabled: Option<bool>,
        mask: Option<bool>,
        contents: Option<String>,
        dropins: Keyed<Dropin>,
    }
    Dropin { name: String, contents: Option<String>, }

    Passwd { users: Keyed<User>, groups: Keyed<Group>, }
    User {
        name: String,
        should_exist: Option<bool>,
        password_hash: Option<Secret>,
        ssh_authorized_keys: Keyed<String>,
        uid: Option<u32>,
        gecos: Option<String>,
        home_dir: Option<String>,
        no_create_home: Option<bool>,
        primary_group: Option<String>,
        groups: Keyed<String>,
        no_user_group: Option<bool>,
        no_log_init: Option<bool>,
        shell: Option<String>,
        system: Option<bool>,
        create: Option<Box<User>>,
    }
    Group { name: String, should_exist: Option<bool>, gid: Option<u32>, password_hash: Option<Secret>, system: Option<bool>, }
}

impl Config {
    pub fn merge_child(&mut self, child: Self) {
        // Files, directories and links share their paths: a child's link takes the place of its parent's file.
        let (own, theirs) = (&mut self.storage, &child.storage);
        let paths = |list: &Keyed<Node>| list.iter().map(Key::key).collect::<HashSet<_>>();
        let [files, directories, links] = [&theirs.files, &theirs.directories, &theirs.links].map(paths);
        own.files.retain(|node| !directories.contains(&node.path) && !links.contains(&node.path));
        own.directories.retain(|node| !files.contains(&node.path) && !links.contains(&node.path));
        own.links.retain(|node| !files.contains(&node.path) && !directories.contains(&node.path));
        if child.is_spec_2() {
            let rewritten = theirs.files.iter().filter(|file| file.contents.source.is_some());
            let rewritten: HashSet<&String> = rewritten.map(|file| &file.path).collect();
            own.files.retain(|file| !rewritten.contains(&file.path));
        }
        self.merge(child);
    }

    pub fn is_spec_2(&self) -> bool {
        self.ignition.version.starts_with("2.")
    }
}

macro_rules! keyed_by {
    ($($name:ident.$field:ident),*) => {$(
        impl Key for $name {
            fn key(&self) -> String {
                self.$field.clone()
            }
        }
    )*};
}

keyed_by!(Disk.device, Filesystem.device, Node.path, Unit.name, Dropin.name, User.name, Group.name);

impl Key for Resource {
    fn key(&self) -> String {
        self.source.as_ref().map(|source| source.expose().into()).unwrap_or_default()
    }
}

impl Key for Header {
    fn key(&self) -> String {
        self.name.clone()
    }

    fn cancels(&self) -> bool {
        self.value.is_none()
    }
}

impl Key for Partition {
    fn key(&self) -> String {
        match self.number {
            Some(number @ 1..) => format!("number {number}"),
            _ => format!("label {}", self.label.as_deref().unwrap_or_default()),
        }
    }
}

/// A number as the spec has it, or as people write it: `"0644"`, `"100Gi"`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number that is not negative")]
pub enum Written {
    Number(u64),
    Text(String),
}

/// A list of resources; in spec 2, a flag that says what to do with `contents`.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Append {
    pub parts: Vec<Resource>,
    #[serde(skip)]
    pub flag: Option<bool>,
}

impl Merge for Append {
    fn merge(&mut self, child: Self) {
        self.parts.merge(child.parts);
    }

    fn is_unset(&self) -> bool {
        self.parts.is_empty()
    }
}

// By hand, since an untagged enum would lose the positions and the unknown keys within the list.
impl<'de> Deserialize<'de> for Append {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Append {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list, or in spec 2 true or false")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self, E> {
        Ok(Self { flag: Some(flag), ..self })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, parts: A) -> Result<Self, A::Error> {
        Ok(Self { parts: Vec::deserialize(SeqAccessDeserializer::new(parts))?, ..self })
    }
}
