//! Time servers, for whichever of systemd-timesyncd and chrony a node runs.

use crate::{
    checked_string,
    command::{Command, File, Unit},
    values::{AbsolutePath, Mode, digest},
};

checked_string!(
    /// A time server's name or address.
    NtpServer,
    |text| {
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b".-_:".contains(&b);
        match (1..=253).contains(&text.len()) && !text.starts_with('-') && text.bytes().all(allowed) {
            true => Ok(text.into()),
            false => Err(format!("{text:?} is not the name or address of a time server")),
        }
    }
);

/// Configures both daemons, and restarts the one that runs. Neither is installed or started.
pub fn ntp_commands(servers: &[NtpServer], pools: &[NtpServer]) -> Vec<Command> {
    if servers.is_empty() && pools.is_empty() {
        return Vec::new();
    }
    let names: Vec<&str> = servers.iter().chain(pools).map(NtpServer::as_str).collect();
    let timesyncd = format!("[Time]\nNTP=\nNTP={}\n", names.join(" "));
    // The distribution's own sources stay in chrony.conf, so these are preferred to them.
    let sources = servers.iter().map(|name| ("server", name)).chain(pools.iter().map(|name| ("pool", name)));
    let chrony = sources.map(|(kind, name)| format!("{kind} {name} iburst prefer\n")).collect();
    let daemons = [
        ("systemd-timesyncd.service", "/etc/systemd/timesyncd.conf.d/slipway.conf", timesyncd),
        ("chrony.service", "/etc/chrony/sources.d/slipway.sources", chrony),
    ];
    let commands = daemons.into_iter().flat_map(|(unit, path, text)| {
        let note = format!("# Changes with {path}, so that Slipway restarts this unit: {}\n", &digest(&text)[..16]);
        let unit = Unit {
            name: unit.parse().expect("a unit name"),
            contents: None,
            dropins: [("20-slipway-ntp.conf".parse().expect("a drop-in name"), note.into())].into(),
            enabled: None,
            mask: None,
            now: true,
        };
        [File::new(AbsolutePath::known(path), text, Mode::PUBLIC).into(), unit.into()]
    });
    commands.collect()
}
