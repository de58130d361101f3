# Builds the Debian 13 root that all hosts share.
# shellcheck shell=bash

DEBIAN_MIRROR=${SLIPWAY_LAB_DEBIAN_MIRROR:-http://deb.debian.org/debian}
DEBIAN_PACKAGES=(
  systemd-sysv dbus kmod procps curl ca-certificates
  containerd runc containernetworking-plugins
  nftables iptables iproute2 conntrack
  xfsprogs e2fsprogs util-linux mount fdisk
  etcd-server etcd-client nats-server docker-registry busybox-static
  cryptsetup-bin haproxy keepalived lvm2 strace tinyproxy-bin
)
# Kept in /opt/packages, for tests to install.
DEBIAN_SPARE_PACKAGES=(xfsprogs)
DEBIAN_KEYRING_PACKAGE=pool/main/d/debian-archive-keyring/debian-archive-keyring_2025.1_all.deb
DEBIAN_KEYRING_SHA256=9ea7778e443144ca490668737a8ab22dd3e748bb99e805e22ec055abeb3c7fac

debian_entry() {
  cache_entry debian <"$HERE/debian.sh"
}

build_debian() {
  local out=$1 root=$1/root
  debian_keyring "$out"
  # In a mount namespace of its own, an interrupted build leaves no mount behind.
  unshare --mount mmdebstrap --quiet --mode=root --variant=apt \
    --include="$(IFS=, && echo "${DEBIAN_PACKAGES[*]}")" \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook="chroot \"\$1\" sh -c 'mkdir /opt/packages && cd /opt/packages && apt-get -qq -o APT::Sandbox::User=root download ${DEBIAN_SPARE_PACKAGES[*]}'" \
    trixie "$root" "deb [signed-by=$out/keyring.gpg] $DEBIAN_MIRROR trixie main"
  echo "deb $DEBIAN_MIRROR trixie main" >"$root/etc/apt/sources.list"

  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --root=/ disable containerd docker-registry etcd haproxy keepalived nats-server
  # These would act on the real machine's kernel and disks, or wait for a terminal or the internet.
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --root=/ mask \
    systemd-{binfmt,modules-load,pstore,random-seed}.service systemd-journald-audit.socket \
    sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount dev-hugepages.mount \
    proc-sys-fs-binfmt_misc.{automount,mount} \
    {fstrim,e2scrub_all,xfs_scrub_all,apt-daily,apt-daily-upgrade}.timer e2scrub_reap.service \
    {lvm2-monitor,blk-availability}.service {dm-event,lvm2-lvmpolld}.socket \
    getty.target console-getty.service
  rm -f "$root"/etc/{machine-id,hostname,resolv.conf} "$root/var/lib/dbus/machine-id"
}

# Ubuntu and older Debian releases lack Debian 13's keys, so there they come from Debian's own package.
debian_keyring() {
  local out=$1 installed=/usr/share/keyrings
  if [[ -e $installed/debian-archive-trixie-automatic.gpg ]]; then
    cp "$installed/debian-archive-keyring.gpg" "$out/keyring.gpg"
  else
    download "$DEBIAN_MIRROR/$DEBIAN_KEYRING_PACKAGE" "$out/keyring.deb" "$DEBIAN_KEYRING_SHA256"
    dpkg-deb --fsys-tarfile "$out/keyring.deb" | tar -xO ".$installed/debian-archive-keyring.pgp" >"$out/keyring.gpg"
  fi
}
