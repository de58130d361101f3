//! What released agents have journalled still opens whole. The test of a private type stands beside that type.

#[path = "../../tests/released/fixtures.rs"]
mod fixtures;

use std::collections::BTreeSet;

use serde::{Serialize, de::DeserializeOwned};
use slipway_messages::{
    assignment::{Assignment, Progress},
    command::{Command, Stamps, Volume},
    values::digest,
};

use crate::journal::Journal;

#[track_caller]
pub fn opens<T: Serialize + DeserializeOwned>(kind: &str) {
    let directory = tempfile::tempdir().unwrap();
    let journal = Journal::on_this_machine(directory.path()).unwrap();
    for file in fixtures::of(&format!("agent/{kind}")) {
        journal.put_file("released.json", file.to_string().as_bytes()).unwrap();
        fixtures::assert_opens_whole::<T>(kind, &journal.get("released").unwrap().unwrap());
    }
}

#[test]
fn the_assignment_and_the_plain_records_open_whole() {
    opens::<Assignment<Command>>("assignment");
    opens::<Progress>("progress");
    opens::<Stamps>("stamps");
    opens::<String>("units");
    opens::<Vec<String>>("ssh-keys");
    opens::<BTreeSet<String>>("memberships");
    opens::<Vec<String>>("trusted-cas");
    opens::<uuid::Uuid>("restored");
    opens::<bool>("kubelet-certificate");
    opens::<bool>("blank-disks");
}

/// The expected values are from Python's `uuid` and `hashlib`.
#[test]
fn volumes_and_records_are_still_found_by_the_same_names() {
    let (cluster, node, path) = ("5f0c2a54-0d0e-4a57-9c43-6b1f4f6f3a10".parse(), "w-1".parse(), "/data".parse());
    let volume = Volume::derive_uuid(cluster.unwrap(), &node.unwrap(), &path.unwrap());
    assert_eq!(volume.to_string(), "64ba809c-c414-558b-913a-59f57234d48b");
    assert_eq!(digest(&"/etc/motd"), "f25362787069ed7ec7ac9acbc2b6c10d33b819a3019ac0e49960e93703d9bfbb");
}
