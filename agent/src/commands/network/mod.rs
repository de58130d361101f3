//! DNS servers and static addresses. A change stands only once the broker has been reached with it.

mod files;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use slipway_messages::{
    command::{Network, StaticAddress},
    facts::Nic,
    values::{Contents, Mode},
};

use self::files::{NETWORK_MANAGER_DROPIN, NETWORKD_DIR, RESOLVED_DROPIN, files};
use super::{Final, Pass};
use crate::host::{Host, Kind};

const KEY: &str = "network";
const NETWORKD: &str = "systemd-networkd.service";
/// For addresses to come up, and then for the broker to answer.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// The settings that the broker was last reached with.
    confirmed: Network,
    /// Those on trial. After a crash or a reboot, the trial is taken up again.
    on_trial: Option<Network>,
    /// What each path held before Slipway first wrote it.
    originals: BTreeMap<String, Original>,
    /// Each NIC as it was before Slipway first set it up, by name.
    nics: BTreeMap<String, Nic>,
    /// Whether it was Slipway that enabled systemd-networkd.
    enabled_networkd: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Original {
    Nothing,
    File(Contents),
    Link(String),
}

pub fn converge(pass: &mut Pass, wanted: &Network) -> Result<()> {
    let (host, journal, controller) = (pass.host, pass.journal, pass.controller);
    let mut record: Record = journal.get(KEY)?.unwrap_or_default();
    let differences = differences(host, &record, wanted)?;
    if differences.is_empty() {
        return Ok(());
    }
    pass.fix(differences.join("; "), || {
        let reach = || controller.map_or(Ok(()), |controller| controller.reach_anew());
        match record.on_trial.clone() {
            Some(left) if left != *wanted => put_in_place(host, &record, &left, &record.confirmed)?,
            Some(_) => {}
            None => {
                reach().map_err(|error| error.context("the network is not changed while the broker is out of reach"))?
            }
        }
        for path in
            files(host, wanted).into_keys().filter(|path| !record.originals.contains_key(path)).collect::<Vec<_>>()
        {
            record.originals.insert(path.clone(), original(host, &path)?);
        }
        let nics = host.nics();
        for nic in wanted.interfaces.iter().flat_map(|interface| interface.nic.among(&nics)) {
            record.nics.entry(nic.name.clone()).or_insert(nic.clone());
        }
        record.enabled_networkd |=
            !wanted.interfaces.is_empty() && host.runs_systemd() && host.enablement(NETWORKD)? == "disabled";
        record.on_trial = Some(wanted.clone());
        journal.put(KEY, &record)?;

        let tried = put_in_place(host, &record, &record.confirmed, wanted).and_then(|()| {
            patiently(|| lacking_addresses(host, wanted)?.first().map_or(Ok(()), |lacking| bail!("cannot {lacking}")))?;
            patiently(reach).map_err(|error| error.context("it cut the agent off from the broker"))
        });
        match &tried {
            Ok(()) => record.confirmed = wanted.clone(),
            Err(_) => put_in_place(host, &record, wanted, &record.confirmed)?,
        }
        let kept = files(host, &record.confirmed);
        record.originals.retain(|path, _| kept.contains_key(path));
        let interfaces = &record.confirmed.interfaces;
        record.nics.retain(|name, _| {
            interfaces.iter().any(|interface| interface.nic.among(&nics).is_ok_and(|nic| nic.name == *name))
        });
        record.enabled_networkd &= !interfaces.is_empty();
        record.on_trial = None;
        journal.put(KEY, &record)?;
        let help = "fix the settings, and apply them; the agent does not try these again";
        tried.map_err(|error| anyhow!(Final(format!("the change was rolled back: {error:#}\nhelp: {help}"))))
    })
}

fn differences(host: &Host, record: &Record, wanted: &Network) -> Result<Vec<String>> {
    let mut differences = Vec::new();
    for (path, text) in files(host, wanted) {
        if host.read(&path)?.as_deref() != Some(text.as_bytes()) {
            differences.push(format!("write {path}"));
        }
    }
    differences.extend(lacking_addresses(host, wanted)?);
    if differences.is_empty() && (record.confirmed != *wanted || record.on_trial.is_some()) {
        differences.push("put the network settings in effect".into());
    }
    if record.on_trial.is_none() && host.is_live() {
        let nics = host.nics();
        for interface in
            wanted.interfaces.iter().filter(|new| !record.confirmed.interfaces.iter().any(|old| old.nic == new.nic))
        {
            let nic = interface.nic.among(&nics).map_err(Error::msg)?;
            ensure!(!nic.default_route, "{} carries the default route, and Slipway sets up only extra NICs", nic.name);
        }
    }
    Ok(differences)
}

fn lacking_addresses(host: &Host, wanted: &Network) -> Result<Vec<String>> {
    let (nics, mut lacking) = (host.nics(), Vec::new());
    if host.is_live() {
        for interface in wanted.interfaces.iter() {
            let nic = interface.nic.among(&nics).map_err(Error::msg)?;
            let absent = interface.addresses.iter().filter(|address| !nic.up || !nic.addresses.contains(&address.0));
            lacking.extend(absent.map(|address| format!("bring {} up with {address}", nic.name)));
        }
    }
    Ok(lacking)
}

fn patiently(attempt: impl Fn() -> Result<()>) -> Result<()> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(200)),
            result => return result,
        }
    }
}

fn original(host: &Host, path: &str) -> Result<Original> {
    Ok(match host.entry(path)?.map(|entry| entry.kind) {
        None => Original::Nothing,
        Some(_) if path != files::RESOLV_CONF => bail!("{path} is already there\nhelp: move it away"),
        Some(Kind::Symlink(target)) => Original::Link(target.to_string_lossy().into()),
        Some(_) => Original::File(host.read(path)?.unwrap_or_default().into()),
    })
}

/// Safe to repeat, from wherever a crash left it.
fn put_in_place(host: &Host, record: &Record, from: &Network, to: &Network) -> Result<()> {
    let (old, new) = (files(host, from), files(host, to));
    for path in old.keys().filter(|path| !new.contains_key(*path)) {
        match record.originals.get(path) {
            Some(Original::File(contents)) => host.write(path, contents.bytes(), Mode::PUBLIC),
            Some(Original::Link(target)) => host.symlink(path, target),
            Some(Original::Nothing) => host.remove(path),
            None => Ok(()),
        }?;
    }
    new.iter().try_for_each(|(path, text)| host.write(path, text.as_bytes(), Mode::PUBLIC))?;
    if !host.runs_systemd() {
        return Ok(());
    }

    let touches = |prefix: &str| old.keys().chain(new.keys()).any(|path| path.starts_with(prefix));
    for (path, verb, unit) in [
        (RESOLVED_DROPIN, "try-restart", "systemd-resolved.service"),
        (NETWORK_MANAGER_DROPIN, "try-reload-or-restart", "NetworkManager.service"),
    ] {
        if touches(path) {
            host.systemctl(verb, unit)?;
        }
    }
    if touches(NETWORKD_DIR) {
        // Left enabled with no NIC to wait for, it would hold up every boot for two minutes. A restart, unlike a
        // reload, also puts back an address that was removed by hand. Other NICs keep theirs.
        let verbs = if to.interfaces.is_empty() && record.enabled_networkd {
            ["disable", "stop"]
        } else {
            ["enable", "restart"]
        };
        verbs.iter().try_for_each(|verb| host.systemctl(verb, NETWORKD))?;
    }
    let nics = host.nics();
    for interface in &from.interfaces {
        let Some((nic, original)) =
            interface.nic.among(&nics).ok().and_then(|nic| Some((nic, record.nics.get(&nic.name)?)))
        else {
            continue;
        };
        let new = to.interfaces.iter().find(|new| new.nic.among(&nics) == Ok(nic));
        let stays = |address: &StaticAddress| {
            original.addresses.contains(&address.0) || new.is_some_and(|new| new.addresses.contains(address))
        };
        for address in
            interface.addresses.iter().filter(|address| !stays(address) && nic.addresses.contains(&address.0))
        {
            host.remove_address(&nic.name, address.0)?;
        }
        if interface.mtu.is_some() && new.is_none_or(|new| new.mtu.is_none()) {
            host.set_mtu(&nic.name, original.mtu)?;
        }
    }
    Ok(())
}

#[test]
fn released_records_open_whole() {
    crate::released::opens::<Record>("network");
}
