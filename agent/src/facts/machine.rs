//! The machine itself: system, processors, memory and clock.

use std::time::Duration;

use slipway_messages::facts::{Clock, Os};

use super::fields;
use crate::host::{Host, Program};

pub fn hostname(host: &Host) -> String {
    host.text("/proc/sys/kernel/hostname").or_else(|| host.text("/etc/hostname")).unwrap_or_default()
}

pub fn os(host: &Host) -> Os {
    let release = host.text("/etc/os-release").or_else(|| host.text("/usr/lib/os-release")).unwrap_or_default();
    let value = |key: &str| {
        let found = release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        found.unwrap_or_default().trim().trim_matches(['"', '\'']).to_owned()
    };
    Os { id: value("ID"), version: value("VERSION_ID"), name: value("PRETTY_NAME") }
}

pub fn architecture(host: &Host) -> String {
    match host.is_live() {
        true => sysinfo::System::cpu_arch(),
        false => host.text("/proc/sys/kernel/arch").unwrap_or_default(),
    }
}

pub fn cpus(host: &Host) -> u32 {
    let cpuinfo = host.text("/proc/cpuinfo").unwrap_or_default();
    // s390 writes `processor 0: ...`, the others `processor : 0`.
    let is_entry = |line: &&str| line.strip_prefix("processor").is_some_and(|rest| rest.starts_with([' ', '\t', ':']));
    cpuinfo.lines().filter(is_entry).count() as u32
}

pub fn memory(host: &Host, key: &str) -> u64 {
    let meminfo = host.text("/proc/meminfo").unwrap_or_default();
    let kibibytes = fields(&meminfo, key).find_map(|value| value.trim_end_matches("kB").trim().parse::<u64>().ok());
    kibibytes.unwrap_or_default().saturating_mul(1024)
}

pub fn cgroup_version(host: &Host) -> Option<u8> {
    if host.exists("/sys/fs/cgroup/cgroup.controllers") {
        Some(2)
    } else {
        host.exists("/sys/fs/cgroup/memory").then_some(1)
    }
}

pub fn clock(host: &Host) -> Clock {
    let ask = || {
        Program::new("timedatectl", ["show", "--property=NTPSynchronized", "--value"])
            .timeout(Duration::from_secs(2))
            .run()
    };
    let synchronized = host.runs_systemd().then(ask).and_then(Result::ok).map(|answer| answer.trim() == "yes");
    Clock { now: jiff::Timestamp::now(), synchronized }
}
