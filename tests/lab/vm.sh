# Boots a real virtual machine, for what a shared kernel cannot show: udev, disk serials, swap, cgroup v2.
# shellcheck shell=bash

VM_SECONDS=${SLIPWAY_LAB_VM_SECONDS:-2400}
# Nested KVM can open and then fail on its first instructions, so it is used only on request.
VM_ACCELERATOR=${SLIPWAY_LAB_VM_ACCELERATOR:-tcg}
VM_PACKAGES=(
  linux-image-cloud-amd64 systemd-sysv udev dbus kmod procps
  xfsprogs e2fsprogs fdisk cryptsetup-bin systemd-cryptsetup
  curl iproute2 mmdebstrap python3
  cloud-init iptables nftables systemd-resolved systemd-timesyncd
)

vm_entry() {
  { declare -f build_vm && echo "${VM_PACKAGES[*]}" && images_entry; } | sed "s|$CACHE/||g" | cache_entry vm
}

# The image holds this machine's cache too, so that the lab can run inside it.
build_vm() {
  local out=$1 root=$1/root
  local units=$root/etc/systemd/system version entries
  debian_keyring "$out"
  unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$(IFS=, && echo "${VM_PACKAGES[*]}")" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    trixie "$root" "deb [signed-by=$out/keyring.gpg] $DEBIAN_MIRROR trixie main"
  echo vm >"$root/etc/hostname"
  touch "$root/etc/cloud/cloud-init.disabled"
  # With any other source, cloud-init would look for a cloud's metadata service.
  printf 'datasource_list: [NoCloud]\nnetwork: {config: disabled}\n' >"$root/etc/cloud/cloud.cfg.d/99-lab.cfg"
  printf '[Match]\nDriver=virtio_net\n[Network]\nAddress=10.77.0.20/24\nGateway=%s\n' "$GATEWAY" >"$root/etc/systemd/network/10-lab.network"
  ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --root=/ enable systemd-networkd
  echo 'LABEL=root / ext4 defaults 0 0' >"$root/etc/fstab"
  cat >"$units/job.service" <<'END'
[Unit]
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff
[Service]
Type=exec
StateDirectory=job
WorkingDirectory=/var/lib/job
Environment=HOME=/root
ExecStart=sh -c 'tar -xf /dev/disk/by-id/virtio-job && bash -eo pipefail run 2>&1; echo "exit status $$?"'
StandardOutput=file:/dev/virtio-ports/output
END
  ln -s ../job.service "$units/multi-user.target.wants/"
  entries=("$(debian_entry)" "$(images_entry)")
  for version in "${KUBERNETES_VERSIONS[@]}"; do entries+=("$(kubernetes_entry "$version")"); done
  mkdir "$root/var/cache/slipway-lab"
  cp --archive --link "${entries[@]}" "$root/var/cache/slipway-lab"
  cp "$root"/boot/vmlinuz-* "$out/kernel"
  cp "$root"/boot/initrd.img-* "$out/initrd"
  mkfs.ext4 -q -L root -d "$root" "$out/root.img" 16G >/dev/null
  rm -rf --one-file-system "$root"
}

# Boots with the disks SERIAL:SIZE in that order, runs DIRECTORY/run, and powers off.
# The machine's files and disks stay until `lab down`. It is on the lab's switch, as 10.77.0.20.
vm() {
  local job=$1 dir=$STATE/vm image disk serial drives=() status
  [[ $ARCH == amd64 ]] || die "the virtual machine needs an amd64 machine"
  type -P qemu-system-x86_64 >/dev/null || die "needs QEMU, which \`scripts/install-tools vm\` installs"
  build
  image=$(vm_entry)
  cache_fill "$image" build_vm
  lock_state
  mkdir -p "$dir"
  [[ -e $dir/root.img ]] || cp --sparse=always "$image/root.img" "$dir"
  tar --create --dereference --file "$dir/job.img" --directory "$job" .
  for disk in root job "${@:2}"; do
    serial=${disk%:*}
    [[ $disk != *:* ]] || truncate --size=">${disk#*:}" "$dir/$serial.img"
    drives+=(-drive "file=$dir/$serial.img,format=raw,if=none,cache=unsafe,id=$serial" -device "virtio-blk-pci,drive=$serial,serial=$serial")
  done
  switch_create
  switch_unplug vm
  at_switch ip -batch - <<<$'tuntap add vm mode tap\nlink set vm master switch up'
  rm -f "$dir/output"
  # In the lab's cgroups, and without its lock, so that `lab down` can end it.
  exec 8<&-
  (cgroups_exec vm nsenter --net="$SWITCH" timeout --foreground "$VM_SECONDS" qemu-system-x86_64 \
    -accel "$VM_ACCELERATOR" -cpu Nehalem -smp 2 -m 6G -nodefaults -display none -no-reboot \
    -kernel "$image/kernel" -initrd "$image/initrd" -append 'root=LABEL=root rw console=ttyS0 mitigations=off' \
    -serial "file:$dir/console" -chardev "file,id=output,path=$dir/output" -device virtio-serial \
    -device virtserialport,chardev=output,name=output -device virtio-rng-pci \
    -netdev tap,id=lab,ifname=vm,script=no,downscript=no -device virtio-net-pci,netdev=lab,romfile= \
    "${drives[@]}" 2>"$dir/errors") || say "QEMU failed or ran out of time: $(<"$dir/errors")"
  cgroups_destroy vm
  status=$(sed -n '$s/^exit status //p' "$dir/output")
  [[ -n $status ]] || die "the job did not end: $(cat "$dir/output" && tail -n 30 "$dir/console")"
  sed '$d' "$dir/output"
  return "$status"
}
