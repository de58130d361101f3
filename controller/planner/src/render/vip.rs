//! The virtual address of the API, which keepalived keeps on one control plane whose API server is ready.

use std::net::{IpAddr, SocketAddr};

use slipway_messages::{
    command::{Command, File, Unit},
    paths,
    values::{AbsolutePath, Mode, digest},
};
use slipway_model::{
    manifest::{API_PORT, Endpoint},
    records::{Cluster, Member},
};

use super::commands::unit;

pub fn commands(cluster: &Cluster, member: &Member) -> Vec<Command> {
    if !member.is_control_plane() {
        return Vec::new();
    }
    let former = cluster.endpoint_move.as_ref().and_then(|moving| instance("former", moving.from.as_ref()?, member));
    let current = cluster.spec.endpoint.as_ref().and_then(|endpoint| instance("slipway", endpoint, member));
    let instances: String = current.into_iter().chain(former).collect();
    let (mut unit, has_moved) = (
        unit(paths::VIP_UNIT, include_str!("../../../../systemd/slipway-vip.service")),
        !cluster.moved_names.is_empty(),
    );
    if instances.is_empty() {
        return Vec::from_iter(has_moved.then(|| Unit { contents: None, enabled: Some(false), ..unit }.into()));
    }
    let own = SocketAddr::new(member.address(), API_PORT);
    let config = format!(
        r#"global_defs {{
  vrrp_version 3
  script_user root
  enable_script_security
}}
vrrp_script api_server {{
  script "curl --silent --fail --insecure --globoff --output /dev/null --max-time 2 https://{own}/readyz"
  interval 1
  timeout 3
  rise 1
  fall 3
  init_fail
}}
{instances}"#
    );
    if has_moved || !member.former_addresses.is_empty() {
        let mark = format!("# Has the unit restarted when its configuration changes: {}\n", digest(&config));
        unit.dropins.insert("10-configuration.conf".parse().expect("a drop-in's name"), mark.into());
    }
    vec![File::new(AbsolutePath::known(paths::VIP_CONFIG), config, Mode::PUBLIC).into(), unit.into()]
}

/// None unless it has a virtual address.
pub fn router_id(endpoint: &Endpoint) -> Option<u8> {
    let last_byte = match endpoint.vip? {
        IpAddr::V4(vip) => vip.octets()[3],
        IpAddr::V6(vip) => vip.octets()[15],
    };
    Some(endpoint.router_id.map_or(last_byte.max(1), u8::from))
}

fn instance(name: &str, endpoint: &Endpoint, member: &Member) -> Option<String> {
    let (vip, router_id) = (endpoint.vip?, router_id(endpoint)?);
    let nic = endpoint.interface.as_ref().map_or(member.nic.as_str(), |nic| nic.as_str());
    // No peer is named, so a control plane that comes or goes changes nothing on the others. With `nopreempt` the
    // address moves only when its holder fails.
    Some(format!(
        "vrrp_instance {name} {{
  state BACKUP
  nopreempt
  interface {nic}
  virtual_router_id {router_id}
  advert_int 0.5
  virtual_ipaddress {{
    {vip}
  }}
  track_script {{
    api_server
  }}
}}
"
    ))
}
