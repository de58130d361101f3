# shellcheck shell=sh disable=SC2154
set -eu
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
fail() {
    echo "$1" >&2
    exit 1
}
command -v apt-get >/dev/null || fail "this machine has no apt"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

is_a_node() { command -v kubelet >/dev/null; }

# What runs the pods keeps its version, and on a node no package takes its place or brings Docker along. Unlike a hold,
# a pin needs no lock and is gone when the script ends.
for name in $node_software docker.io docker-ce moby-engine moby-containerd moby-runc; do
    found=$(dpkg-query --show --showformat='${db:Status-Status} ${Version}' "$name" 2>/dev/null) || true
    if [ "${found%% *}" = installed ]; then
        printf 'Package: %s\nPin: version %s\nPin-Priority: 1001\n\n' "$name" "${found#* }"
    elif is_a_node; then
        printf 'Package: %s\nPin: version *\nPin-Priority: -1\n\n' "$name"
    fi
done >"$work/preferences"
[ ! -e /etc/apt/preferences ] || cat /etc/apt/preferences >>"$work/preferences"

run_apt() {
    apt-get --assume-yes --quiet -oDpkg::Options::=--force-confold -oDPkg::Lock::Timeout=600 \
        -oAPT::Cmd::Pattern-Only=true -oDir::Etc::Preferences="$work/preferences" "$@" </dev/null
}
# A pin keeps no package from being removed, as for a conflict.
apt_get() {
    if [ "$1" != update ] && is_a_node; then
        run_apt --simulate "$@" >"$work/simulated" || true
        for name in $node_software keepalived nftables iptables iproute2 conntrack cryptsetup open-iscsi; do
            ! grep -q "^Remv ${name}[ :]" "$work/simulated" || fail "apt would remove $name, which this node needs"
        done
    fi
    run_apt "$@"
}
# apt does not wait for the lock on its lists, which its own timer often holds at a first boot.
update() {
    apt_get update || { sleep 10 && apt_get update; } || { sleep 30 && apt_get update; }
}
# Installs the package $2 unless the program $1 is there. A source whose key is yet to come fails the update.
need() {
    command -v "$1" >/dev/null || { apt_get update || true; apt_get install "$2"; }
}
