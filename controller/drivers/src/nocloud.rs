//! The disk that cloud-init's NoCloud source reads: user data, the machine's identity, and its addresses.

use serde_json::{Map, Value, json};
use slipway_messages::values::Secret;
use slipway_model::infrastructure::{Machine, Nic};

use crate::iso;

/// Each NIC comes with its MAC address. JSON is YAML too.
pub fn image(machine: &Machine, join: &Secret, nics: &[(String, Nic)]) -> Vec<u8> {
    let identity = json!({"instance-id": machine.id, "local-hostname": machine.slot.hostname}).to_string();
    let (network, user_data) = (network_config(nics).to_string(), machine.cloud_config(join));
    let files = [("META-DATA", &identity), ("NETWORK-CONFIG", &network), ("USER-DATA", &user_data)];
    iso::image("cidata", &[], &files.map(|(name, text)| (name, text.as_bytes())))
}

/// Version 2, which is netplan's.
fn network_config(nics: &[(String, Nic)]) -> Value {
    let mut ethernets = Map::new();
    for (index, (mac, nic)) in nics.iter().enumerate() {
        // The first NIC's default route wins.
        let (mut config, metric) = (json!({"match": {"macaddress": mac}}), 100 + index);
        match nic.address.zip(nic.prefix_length) {
            Some((address, length)) => config["addresses"] = json!([format!("{address}/{length}")]),
            None => {
                (config["dhcp4"], config["dhcp-identifier"]) = (true.into(), "mac".into());
                config["dhcp4-overrides"] = json!({"route-metric": metric});
            }
        }
        if let Some(gateway) = nic.gateway {
            let everywhere = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
            config["routes"] = json!([{"to": everywhere, "via": gateway, "metric": metric}]);
        }
        if !nic.dns.is_empty() {
            config["nameservers"] = json!({"addresses": nic.dns});
        }
        ethernets.insert(format!("nic{index}"), config);
    }
    json!({"version": 2, "ethernets": ethernets})
}
