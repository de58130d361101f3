//! Writes the XML that defines a machine's domain.

use anyhow::{Context, Result};
use quick_xml::escape::escape;
use slipway_messages::values::digest;
use slipway_model::infrastructure::{Machine, Nic, libvirt::Host};

/// The paths of a machine's volumes on its host.
pub struct Drives {
    pub system: String,
    pub seed: String,
    pub data: Vec<DataDrive>,
}

pub struct DataDrive {
    pub path: String,
    pub serial: String,
    pub is_thin: bool,
}

/// Some cloud images do not boot without a serial port, and some not without a video card.
pub fn xml(host: &Host, machine: &Machine, drives: &Drives) -> Result<String> {
    let (name, id, owner, pool) = (machine.name(), machine.id, &machine.owner, escape(&machine.pool));
    let cpus = machine.template.cpus.context("cpus: libvirt needs the number of CPUs")?;
    let memory = machine.template.memory.context("memory: libvirt needs the size of the memory")?.0.div_ceil(1 << 20);
    let kind = if host.emulated { "qemu" } else { "kvm" };
    let cpu = match &host.cpu_model {
        Some(model) => format!("<cpu mode='custom'><model fallback='forbid'>{}</model></cpu>", escape(model)),
        None if host.emulated => "<cpu mode='maximum'/>".into(),
        None => "<cpu mode='host-passthrough'/>".into(),
    };
    let disks = disks(drives);
    let nics: String = nics(machine).iter().map(|(mac, nic)| interface(host, mac, nic)).collect();
    Ok(format!(
        "<domain type='{kind}'>
           <name>{name}</name>
           <uuid>{id}</uuid>
           <description>Slipway machine of {owner}, pool {pool}</description>
           <memory unit='MiB'>{memory}</memory>
           <vcpu>{cpus}</vcpu>
           <os><type arch='x86_64' machine='q35'>hvm</type><boot dev='hd'/></os>
           <features><acpi/><apic/></features>
           {cpu}
           <clock offset='utc'/>
           <pm><suspend-to-mem enabled='no'/><suspend-to-disk enabled='no'/></pm>
           <devices>
             {disks}
             {nics}
             <controller type='usb' model='none'/>
             <serial type='pty'/>
             <video><model type='vga'/></video>
             <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
           </devices>
         </domain>"
    ))
}

/// By path, since libvirt's AppArmor helper does not follow a pool's and a volume's name. The seed is no CD, for which
/// a cloud kernel may have no driver.
fn disks(drives: &Drives) -> String {
    let disk = |index, path: &str, format, is_thin, more: &str| {
        let (path, target, discard) = (escape(path), target(index), if is_thin { "unmap" } else { "ignore" });
        format!(
            "<disk type='file' device='disk'><driver name='qemu' type='{format}' discard='{discard}'/>\
             <source file='{path}'/><target dev='{target}' bus='virtio'/>{more}</disk>"
        )
    };
    let data = drives.data.iter().zip(2..).map(|(DataDrive { path, serial, is_thin }, index)| {
        disk(index, path, "raw", *is_thin, &format!("<serial>{serial}</serial>"))
    });
    let first = [disk(0, &drives.system, "qcow2", true, ""), disk(1, &drives.seed, "raw", false, "<readonly/>")];
    first.into_iter().chain(data).collect()
}

/// vda to vdz, then vdaa.
fn target(index: usize) -> String {
    let before = if index < 26 { "vd".into() } else { target(index / 26 - 1) };
    format!("{before}{}", char::from(b'a' + (index % 26) as u8))
}

fn interface(host: &Host, mac: &str, nic: &Nic) -> String {
    let (kind, name) = match (&nic.network, &nic.switch, &host.switch) {
        (Some(network), ..) => ("network", network.as_str()),
        (None, Some(bridge), _) | (None, None, Some(bridge)) => ("bridge", bridge.as_str()),
        (None, None, None) => ("network", host.network.as_deref().unwrap_or("default")),
    };
    format!(
        "<interface type='{kind}'><source {kind}='{}'/><mac address='{mac}'/><model type='virtio'/>\
         <rom enabled='no'/></interface>",
        escape(name)
    )
}

/// Each with its MAC address. A slot that lists none gets one, with DHCP.
pub fn nics(machine: &Machine) -> Vec<(String, Nic)> {
    let mut nics = machine.slot.nics.clone();
    nics.resize_with(nics.len().max(1), Nic::default);
    nics.into_iter().enumerate().map(|(index, nic)| (mac(machine, index), nic)).collect()
}

/// The same for each machine of a slot, so that DHCP leases and neighbours' caches hold. 52 marks it as locally given.
fn mac(machine: &Machine, index: usize) -> String {
    let digits = digest(&(&machine.owner, &machine.slot.hostname, index));
    (0..5).fold("52".into(), |mac, pair| format!("{mac}:{}", &digits[2 * pair..][..2]))
}
