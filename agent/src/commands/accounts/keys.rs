//! SSH keys, in `~/.ssh/authorized_keys`. Debian's sshd does not read Ignition's `authorized_keys.d`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use slipway_messages::{command::User, values::Mode};

use super::additions::Additions;
use crate::{
    commands::Pass,
    host::{Attributes, Entry, Host, Kind},
};

const DIRECTORY: &str = "/.ssh";
const FILE: &str = "/.ssh/authorized_keys";

fn wanted(user: &User) -> Vec<&str> {
    user.ssh_authorized_keys.iter().flat_map(|keys| keys.lines()).map(str::trim).filter(|key| !key.is_empty()).collect()
}

fn describe(verb: &str, count: usize) -> Option<String> {
    (count > 0).then(|| format!("{verb} {count} SSH key{}", if count == 1 { "" } else { "s" }))
}

/// For a user, or a home directory, that is not there yet.
pub fn announce(pass: &mut Pass, user: &User) -> Result<()> {
    pass.differences.extend(describe("add", wanted(user).len()));
    Ok(())
}

pub fn converge(pass: &mut Pass, user: &User, path: &Path, owner: Attributes) -> Result<()> {
    let (wanted, record) = (wanted(user), format!("ssh-keys/{}", user.name));
    if wanted.is_empty() && pass.journal.get::<Vec<String>>(&record)?.is_none_or(|added| added.is_empty()) {
        return Ok(());
    } else if path.parent().is_some() && !pass.host.exists(path) {
        return announce(pass, user);
    }
    let home = pass.host.confined_to(path)?;
    let directory = inspect(&home, path, DIRECTORY, Kind::Directory, owner)?;
    let file = inspect(&home, path, FILE, Kind::File, owner)?;
    let text = String::from_utf8(home.read(FILE)?.unwrap_or_default()).context("its authorized_keys is not UTF-8")?;

    let keys = Additions::compare(pass, record, &text.lines().map(str::trim).collect::<Vec<_>>(), &wanted)?;
    let kept = text.lines().filter(|line| !keys.withdrawn.iter().any(|key| key == line.trim()));
    let new: String = kept.chain(keys.missing.iter().map(String::as_str)).map(|line| format!("{line}\n")).collect();
    let what = [describe("add", keys.missing.len()), describe("remove", keys.withdrawn.len())];
    keys.record(pass, |pass| {
        pass.fix(what.into_iter().flatten().collect::<Vec<_>>().join(" and "), || {
            if directory.is_none() {
                home.make_directory(DIRECTORY, Mode::from_bits(0o700))?;
                home.set_attributes(DIRECTORY, owner)?;
            }
            let old =
                file.as_ref().map(|old| Attributes { mode: Some(old.mode), uid: Some(old.uid), gid: Some(old.gid) });
            home.write(FILE, new.as_bytes(), old.unwrap_or(Attributes { mode: Some(Mode::PRIVATE), ..owner }))
        })
    })?;

    // sshd passes over keys that others could have written.
    for (name, entry) in [(DIRECTORY, directory), (FILE, file)] {
        if let Some(entry) = entry.filter(|entry| entry.mode.bits() & 0o022 != 0) {
            let mode = Mode::from_bits(entry.mode.bits() & !0o022);
            pass.fix(format!("set {}{name} to {mode}", path.display()), || home.set_attributes(name, mode.into()))?;
        }
    }
    Ok(())
}

fn inspect(home: &Host, path: &Path, name: &str, kind: Kind, owner: Attributes) -> Result<Option<Entry>> {
    let entry = home.entry(name)?;
    ensure!(
        entry.as_ref().is_none_or(|entry| entry.kind == kind && (entry.uid == 0 || Some(entry.uid) == owner.uid)),
        "{}{name} is a link, or another user's\nhelp: move it away",
        path.display()
    );
    Ok(entry)
}
