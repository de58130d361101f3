# Joins the hosts with a bridge for each of their two NICs, in a network namespace that has no way out.
# shellcheck shell=bash

SWITCH=$STATE/switch.net
GATEWAY=10.77.0.1

host_address() {
  if [[ $1 == ctl ]]; then echo 10.77.0.10; else echo "10.77.0.1${1#n}"; fi
}

at_switch() {
  nsenter --net="$SWITCH" "$@"
}

switch_create() {
  ! at_switch ip route get "$GATEWAY" &>/dev/null || return 0
  switch_remove
  touch "$SWITCH"
  unshare --net="$SWITCH" true
  # Forwarding, with no route out and no limit on ICMP, refuses each packet for the internet instead of dropping it.
  at_switch tee /proc/sys/net/ipv4/ip_forward <<<1 >/dev/null
  at_switch tee /proc/sys/net/ipv4/icmp_ratemask <<<0 >/dev/null
  at_switch ip -batch - <<END
link set lo up
link add cut type bridge
link add second up type bridge
link add switch address 02:00:00:00:00:01 up type bridge
address add $GATEWAY/24 dev switch
END
}

switch_remove() {
  ! mountpoint --quiet "$SWITCH" || umount --lazy "$SWITCH"
}

# The kernel removes a dead host's link too, but maybe not before the host boots again.
switch_unplug() {
  at_switch ip link delete "$1" 2>/dev/null || true
  at_switch ip link delete "$1-b" 2>/dev/null || true
}

# Moved to a bridge that is down, the host keeps its carrier, and so its routes.
switch_offline() {
  require_running "$1"
  at_switch ip link set "$1" master cut
}

switch_online() {
  local bridge=switch
  require_running "$1"
  ! is_made "$1" || bridge=$(sed -n 's/^bridge=//p' "$STATE/$1/settings")
  at_switch ip link set "$1" master "$bridge"
}

# As a hypervisor does that lets a VM send only from the address that it was given.
switch_filter() {
  require_running "$1"
  at_switch chroot "$(debian_entry)/root" nft "add table bridge filter
    add chain bridge filter sources { type filter hook prerouting priority -300; }
    add rule bridge filter sources iifname $1 ip saddr != { $(host_address "$1"), $(other_subnet_address "$1") } drop"
}

other_subnet_address() {
  host_address "$1" | sed 's/^10.77.0/10.77.1/'
}

# Until the host next boots, it is on 10.77.1.0/24, to which the switch routes.
switch_move() {
  require_running "$1"
  at_switch ip link add other up type bridge 2>/dev/null || true
  at_switch ip address replace 10.77.1.1/24 dev other
  at_switch ip link set "$1" master other
  host_exec "$1" sh -ec "ip -4 address flush eth0; ip address add $(other_subnet_address "$1")/24 dev eth0; ip route add default via 10.77.1.1"
}

switch_unfilter() {
  at_switch chroot "$(debian_entry)/root" nft flush ruleset
}
