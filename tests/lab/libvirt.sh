# Builds Debian's libvirt and QEMU as a layer for the hosts' root, and runs them.
# shellcheck shell=bash

LIBVIRT_PACKAGES=(libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils openssh-server socat)

libvirt_entry() {
  { declare -f build_libvirt && echo "${LIBVIRT_PACKAGES[*]}" && basename "$(debian_entry)"; } | cache_entry libvirt
}

build_libvirt() {
  local out=$1 etc=$1/root/etc
  mkdir "$out"/{root,work,merged}
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --mount --pid --fork sh -ec 'mount -t overlay -o "lowerdir=$1,upperdir=$2/root,workdir=$2/work" overlay "$2/merged"
    cd "$2/merged"; shift 2
    mount -t proc proc proc
    cp /etc/resolv.conf etc/
    printf "#!/bin/sh\nexit 101\n" | install /dev/stdin usr/sbin/policy-rc.d
    chroot . apt-get -qq update
    DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot . apt-get -qq install --no-install-recommends "$@"
    rm -rf etc/resolv.conf etc/machine-id usr/sbin/policy-rc.d var/lib/apt/lists/*_* var/cache/apt/*.bin var/cache/apt/archives/*.deb' \
    - "$(debian_entry)/root" "$out" "${LIBVIRT_PACKAGES[@]}" &>"$out/log" || die "cannot install libvirt: $(tail "$out/log")"
  rm -r "$out"/{work,merged} "$etc"/ssh/ssh_host_* "$etc/systemd/system/multi-user.target.wants" "$etc/libvirt/qemu/networks/default.xml"
  # What confines QEMU on a real host needs more of the kernel than a lab host has.
  printf '%s\n' 'security_driver = "none"' 'cgroup_controllers = []' 'namespaces = []' 'remember_owner = 0' >"$etc/libvirt/qemu.conf"
}

libvirt_build() {
  [[ $ARCH == amd64 ]] || die "libvirt's machines need an amd64 machine"
  cache_fill "$(debian_entry)" build_debian
  cache_fill "$(libvirt_entry)" build_libvirt
}

# Its files are in memory, and its processes end with its standard input. So it leaves nothing, however it ends.
libvirtd() {
  libvirt_build
  exec unshare --mount "${CONFINE[@]}" "$HERE/libvirtd" host "$(libvirt_entry)/root:$(debian_entry)/root" "$(realpath "$1")"
}

# Its layer is not among the root's, from which the registry's images are made.
provision_libvirt() {
  cp -a "$(libvirt_entry)/root/var/." "$1/var"
  printf '%s/root:' "$(libvirt_entry)" >"$1/layers.partial"
}

# Until the host next boots, its NICs are in the bridges br0 and br1. The first is the libvirt network `default`.
libvirt() {
  local host=$1 image
  require_running "$host"
  image=$(cloud_image_entry)
  cache_fill "$image" build_cloud_image
  cp --sparse=always "$image/debian.img" "$STATE/$host/var/tmp/"
  host_exec "$host" bash -euo pipefail <<END
systemctl --quiet disable --now containerd
mkdir /dev/net
mknod -m 666 /dev/net/tun c 10 200
[[ $VM_ACCELERATOR != kvm ]] || { mknod -m 660 /dev/kvm c 10 232; chgrp kvm /dev/kvm; }
ip -4 address flush eth0
for nic in 0 1; do
  ip link add br\$nic address \$(</sys/class/net/eth\$nic/address) up type bridge
  ip link set eth\$nic master br\$nic up
done
ip address add $(host_address "$host")/24 dev br0
ip route add default via $GATEWAY
echo "<network><name>default</name><forward mode='bridge'/><bridge name='br0'/></network>" >/run/default.xml
virsh -q 'net-define /run/default.xml; net-autostart default; net-start default'
virsh -q 'pool-define-as default dir --target /var/lib/libvirt/images; pool-autostart default; pool-start default'
qemu-img convert -O qcow2 /var/tmp/debian.img /var/lib/libvirt/images/debian-13.qcow2
rm /var/tmp/debian.img
END
}
