//! Static addresses beside an operator's own.

use crate::disk_host::Host;

#[test]
fn taking_the_settings_away_leaves_a_nic_as_it_was_found() {
    let Some(host) = Host::up() else { return };
    let state = "ip -4 -o address show eth1 | awk '{print $4}' | sort | xargs; cat /sys/class/net/eth1/mtu; systemctl is-enabled systemd-networkd || true";
    host.sh(
        "systemctl --quiet disable --now systemd-networkd; ip address add 10.78.0.11/24 dev eth1; ip link set eth1 up",
    );
    host.apply_all("[{type: network, interfaces: [{nic: eth0, addresses: [10.79.0.11/24]}]}]", "")
        .fails(1, "carries the default route");
    host.apply_all(
        "[{type: network, interfaces: [{nic: eth1, mtu: 1300, addresses: [10.78.0.11/24, 10.79.0.11/24]}]}]",
        "",
    )
    .ok();
    assert_eq!(host.sh(state), "10.78.0.11/24 10.79.0.11/24\n1300\nenabled");
    host.apply_all("[{type: network}]", "").ok();
    assert_eq!(host.sh(state), "10.78.0.11/24\n1500\ndisabled");
}
