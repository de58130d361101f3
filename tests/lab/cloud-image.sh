# Builds a disk like Debian's cloud image: GRUB, the cloud kernel, cloud-init and netplan, and no network settings.
# It also has a lab node's containerd, Kubernetes and images, which an emulated machine would be slow to install.
# shellcheck shell=bash

CLOUD_IMAGE_PACKAGES=(
  linux-image-cloud-amd64 grub-pc-bin systemd-sysv udev dbus kmod procps curl
  cloud-init cloud-guest-utils netplan.io systemd-resolved
  containerd runc containernetworking-plugins nftables iptables iproute2 conntrack e2fsprogs xfsprogs fdisk
)

cloud_image_entry() {
  { declare -f provision_node && cat "$HERE/cloud-image.sh" && images_entry; } | sed "s|$CACHE/||g" | cache_entry cloud-image
}

build_cloud_image() {
  local out=$1 root=$1/upper disk=$1/debian.img
  debian_keyring "$out"
  unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$(IFS=, && echo "${CLOUD_IMAGE_PACKAGES[*]}")" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    trixie "$root" "deb [signed-by=$out/keyring.gpg] $DEBIAN_MIRROR trixie main"
  rm -f "$root"/etc/{hostname,systemd/system/multi-user.target.wants/containerd.service} "$root/var/lib/dbus/machine-id"
  : >"$root/etc/machine-id"
  provision_node "$out"
  cp "$(kubernetes_entry "${KUBERNETES_VERSIONS[0]}")"/root/usr/local/bin/* "$root/usr/local/bin/"
  pull_images "$root"
  # With any other source, cloud-init would look for a cloud's metadata service.
  echo 'datasource_list: [NoCloud]' >"$root/etc/cloud/cloud.cfg.d/99-lab.cfg"
  ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --root=/ enable systemd-networkd
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --root=/ mask {apt-daily,apt-daily-upgrade,e2scrub_all,xfs_scrub_all,fstrim}.timer
  echo 'LABEL=root / ext4 defaults 0 0' >"$root/etc/fstab"

  printf '%s\n' 'set root=hd0,msdos1' 'linux /vmlinuz root=LABEL=root rw console=ttyS0 mitigations=off' 'initrd /initrd.img' boot >"$root/boot/early.cfg"
  chroot "$root" grub-mkimage -O i386-pc -c /boot/early.cfg -p /boot -o /boot/core.img biosdisk part_msdos ext2 linux
  truncate --size=2G "$disk"
  # GRUB lies in the first sector and those after it, before the one partition.
  dd status=none conv=notrunc if="$root/usr/lib/grub/i386-pc/boot.img" of="$disk" bs=440 count=1
  dd status=none conv=notrunc if="$root/boot/core.img" of="$disk" seek=1
  sfdisk --quiet --wipe never "$disk" <<<'start=2048, bootable'
  mkfs.ext4 -q -F -L root -E offset=1048576 -d "$root" "$disk" 2047M >/dev/null
  rm -rf --one-file-system "$root"
}

# With the root's own containerd, from the lab's registry at its usual address.
pull_images() {
  # shellcheck disable=SC2016,SC2046 # The inner shell expands these, and each image is an argument.
  unshare --mount --net --pid --fork bash -euc 'root=$1 debian=$2 registry=$3 address=$4; shift 4
    ip link set lo up
    ip address add "$address" dev lo
    mount -t tmpfs tmpfs "$debian/mnt"
    mkdir "$debian/mnt/data"
    mount --bind -o ro "$registry" "$debian/mnt/data"
    echo "{version: 0.1, storage: {filesystem: {rootdirectory: /mnt/data}}, http: {addr: \":5000\"}}" >"$debian/mnt/config.yml"
    chroot "$debian" docker-registry serve /mnt/config.yml &>/dev/null &
    mount -t proc proc "$root/proc"
    mount -t tmpfs tmpfs "$root/run"
    chroot "$root" containerd &>/dev/null &
    timeout 120 sh -c "until curl -sf --noproxy \"*\" -o /dev/null $address:5000/v2/ && [ -S $root/run/containerd/containerd.sock ]; do sleep 0.2; done"
    for image; do chroot "$root" env -i /usr/bin/ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d "$image" >/dev/null; done
    kill $! && wait $!' - "$1" "$(debian_entry)/root" "$(images_entry)/registry" "$(host_address ctl)" \
    $(grep -E '/(pause|kube-proxy|busybox):' "$(images_entry)/list")
}
