//! Gives a fresh clone its tags, size and NICs.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use slipway_messages::values::Size;
use slipway_model::infrastructure::{Machine, Nic};

use super::{
    api::Api,
    config::{Config, option},
    vm::{Vm, pool_tag, slot_tag},
};

/// Whether the machine can be made from a VM template with this configuration.
pub fn check(machine: &Machine, template: &Config) -> Result<()> {
    if let Some((wanted, least)) = system_size(machine).zip(template.system_disk()?.bytes())
        && wanted.0 < least
    {
        bail!("template.systemDisk.size: is less than the VM template's {}", Size(least));
    }
    for (index, nic) in nics(machine).iter().enumerate() {
        let is_known = nic.network.is_some() || template.has(&format!("net{index}"));
        ensure!(is_known, "nics[{index}].network: is needed, since the VM template has no net{index}");
    }
    Ok(())
}

/// A slot that lists none has the VM template's first, with DHCP.
pub fn nics(machine: &Machine) -> Vec<Nic> {
    if machine.slot.nics.is_empty() { vec![Nic::default()] } else { machine.slot.nics.clone() }
}

pub fn fit(api: &Api, machine: &Machine, vm: &mut Vm) -> Result<()> {
    let (config, nics) = (&vm.config, nics(machine));
    let own = ["slipway".into(), pool_tag(machine), slot_tag(machine)];
    let inherited = config.text("tags").unwrap_or_default().split([';', ',', ' ']).map(String::from);
    let tags: Vec<_> = inherited.filter(|tag| !tag.is_empty() && !own.contains(tag)).chain(own.clone()).collect();
    let mut fields: Vec<(String, String)> = vec![
        ("tags".into(), tags.join(";")),
        ("boot".into(), format!("order={}", config.system_disk()?.key)),
        ("onboot".into(), "1".into()),
        // A clone inherits it.
        ("protection".into(), "0".into()),
    ];
    let mut unwanted: Vec<_> = (nics.len()..32).map(|index| format!("net{index}")).collect();
    if let Some(cpus) = machine.template.cpus {
        fields.extend([("sockets".into(), "1".into()), ("cores".into(), cpus.to_string())]);
        unwanted.push("vcpus".into());
    }
    fields.extend(machine.template.memory.map(|size| ("memory".into(), size.0.div_ceil(1 << 20).to_string())));
    for (index, nic) in nics.iter().enumerate() {
        let key = format!("net{index}");
        let options = nic.network.as_deref().map(|bridge| on_bridge(config.text(&key).unwrap_or("virtio"), bridge));
        fields.extend(options.map(|options| (key, options)));
    }
    unwanted.retain(|key| config.has(key));
    if !unwanted.is_empty() {
        fields.push(("delete".into(), unwanted.join(",")));
    }
    let fields: Vec<_> = fields.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    vm.configure(api, &fields).context("cannot configure the VM")
}

pub fn grow(api: &Api, machine: &Machine, vm: &mut Vm) -> Result<()> {
    let disk = vm.config.system_disk()?;
    let Some(size) = system_size(machine).filter(|size| disk.bytes().is_none_or(|now| now < size.0)) else {
        return Ok(());
    };
    let (path, size) = (format!("{}/resize", vm.listed.path()), format!("{}G", size.0 >> 30));
    api.change(Method::PUT, &path, &[("disk", disk.key), ("size", &size)]).context("cannot grow the system disk")?;
    vm.reload(api)
}

fn system_size(machine: &Machine) -> Option<Size> {
    machine.template.system_disk.as_ref()?.size
}

/// The NIC keeps its model, MAC address, firewall and MTU. Its VLANs have a meaning only on the bridge that it had.
fn on_bridge(options: &str, bridge: &str) -> String {
    if option(options, "bridge") == Some(bridge) {
        return options.into();
    }
    let is_kept = |part: &&str| !matches!(part.split('=').next(), Some("bridge" | "tag" | "trunks"));
    format!("{},bridge={bridge}", options.split(',').filter(is_kept).collect::<Vec<_>>().join(","))
}
