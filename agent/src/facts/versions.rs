//! Remembers what each program said of its version until its file changes. To start a kubelet for that takes a tenth of
//! a second, and a node that joins gathers its facts many times.

use std::{collections::BTreeMap, io::Read, os::unix::fs::MetadataExt, sync::Mutex};

use crate::host::Host;

/// The device, the inode and the time of the last change, which unlike the time of the last write cannot be set.
type Edition = (u64, u64, i64, i64);

pub struct Versions(Mutex<BTreeMap<String, (Edition, String)>>);

impl Versions {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// A failure is not remembered.
    pub fn of<E>(&self, host: &Host, path: &str, ask: impl FnOnce() -> Result<String, E>) -> Result<String, E> {
        let Some(edition) = edition(host, path) else { return ask() };
        let known = || self.0.lock().expect("nothing panics with this lock");
        if let Some((_, version)) = known().get(path).filter(|(then, _)| *then == edition) {
            return Ok(version.clone());
        }
        ask().inspect(|version| drop(known().insert(path.into(), (edition, version.clone()))))
    }
}

/// None for a script, which may stay the same while the program that it starts is replaced.
fn edition(host: &Host, path: &str) -> Option<Edition> {
    let (mut file, mut start) = (host.reader(path).ok()??, [0; 2]);
    file.read_exact(&mut start).ok()?;
    let found = file.metadata().ok()?;
    (&start != b"#!").then(|| (found.dev(), found.ino(), found.ctime(), found.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use slipway_messages::values::Mode;

    use super::*;

    #[test]
    fn asks_again_only_after_a_failure_or_a_change_or_of_a_script() {
        let root = tempfile::tempdir().unwrap();
        let (host, versions) = (Host::new(Some(root.path())).unwrap(), Versions::new());
        let ask = |path, answer: Result<&str, ()>| versions.of(&host, path, || answer.map(Into::into));
        host.write("/program", b"old", Mode::PUBLIC).unwrap();
        host.symlink("/link", "program").unwrap();
        assert_eq!(ask("/link", Err(())), Err(()));
        assert_eq!(ask("/link", Ok("v1")).unwrap(), "v1");
        assert_eq!(ask("/link", Ok("asked again")).unwrap(), "v1");
        host.write("/program", b"new", Mode::PUBLIC).unwrap();
        assert_eq!(ask("/link", Ok("v2")).unwrap(), "v2");

        host.write("/script", b"#!/bin/sh", Mode::PUBLIC).unwrap();
        assert_eq!([ask("/script", Ok("v1")), ask("/script", Ok("v2"))].map(Result::unwrap), ["v1", "v2"]);
    }
}
