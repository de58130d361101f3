//! The virtual address of the API, which keepalived keeps on one control plane whose API server is ready.

use std::net::{IpAddr, SocketAddr};

use slipway_messages::{
    command::{Command, File},
    paths,
    values::{AbsolutePath, Mode},
};
use slipway_model::{
    manifest::{API_PORT, Spec},
    records::Member,
};

use super::commands::unit;

pub fn commands(spec: &Spec, member: &Member) -> Vec<Command> {
    if !member.is_control_plane() {
        return Vec::new();
    }
    let Some((endpoint, vip)) = spec.endpoint.as_ref().zip(spec.vip()) else {
        return Vec::new();
    };
    let last_byte = match vip {
        IpAddr::V4(vip) => vip.octets()[3],
        IpAddr::V6(vip) => vip.octets()[15],
    };
    let router_id = endpoint.router_id.map_or(last_byte.max(1), u8::from);
    let nic = endpoint.interface.as_ref().map_or(member.nic.as_str(), |nic| nic.as_str());
    let own = SocketAddr::new(member.address(), API_PORT);
    // No peer is named, so a control plane that comes or goes changes nothing on the others. With `nopreempt` the
    // address moves only when its holder fails.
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
vrrp_instance slipway {{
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
"#
    );
    let unit = unit(paths::VIP_UNIT, include_str!("../../../../systemd/slipway-vip.service"));
    vec![File::new(AbsolutePath::known(paths::VIP_CONFIG), config, Mode::PUBLIC).into(), unit.into()]
}
