# Gives a new host its own files: identity, services and disks.
# shellcheck shell=bash

provision() {
  local host=$1 dir=$STATE/$1
  local etc=$dir/upper/etc
  mkdir -p "$dir"
  find "$dir" -mindepth 1 -maxdepth 1 ! -name 'disk*' -exec rm -rf --one-file-system {} +
  mkdir -p "$dir"/{root,work} "$etc/systemd/system/multi-user.target.wants"
  cp -a "$(debian_entry)/root/var" "$dir/var"

  cat /proc/sys/kernel/random/uuid >"$dir/product_uuid"
  tr -d - </proc/sys/kernel/random/uuid >"$etc/machine-id"
  echo "$host" >"$etc/hostname"
  list_hosts >"$etc/hosts"
  # CoreDNS needs a server to forward to. This one refuses at once, so no lookup waits.
  echo "nameserver $GATEWAY" >"$etc/resolv.conf"
  declare_modules_built_in "$dir/upper"
  mount_fstab_at_boot "$etc"

  if [[ $host == ctl ]]; then provision_registry "$dir"; else provision_node "$dir"; fi
  [[ $host == ctl ]] || is_made "$host" || disks_create "$dir"
  [[ -z ${SLIPWAY_LAB_LIBVIRT:-} ]] || provision_libvirt "$dir"
  root_layers >>"$dir/layers.partial"
  # Written last: it marks the host as complete.
  mv "$dir/layers.partial" "$dir/layers"
}

list_hosts() {
  local host
  echo '127.0.0.1 localhost'
  for host in ctl n{1..9}; do echo "$(host_address "$host") $host"; done
}

# In a container, systemd passes over the devices in /etc/fstab.
mount_fstab_at_boot() {
  local units=$1/systemd/system
  cat >"$units/lab-fstab.service" <<END
[Unit]
DefaultDependencies=no
Before=local-fs.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=mount --all
END
  mkdir "$units/local-fs.target.wants"
  ln -s ../lab-fstab.service "$units/local-fs.target.wants/"
}

enable_service() {
  ln -s "/usr/lib/systemd/system/$2.service" "$1/upper/etc/systemd/system/multi-user.target.wants/"
}

provision_registry() {
  local dir=$1
  mkdir -p "$dir/upper/etc/docker/registry" "$dir/var/lib/docker-registry"
  ln -s "$(images_entry)/registry" "$dir/registry"
  cat >"$dir/upper/etc/docker/registry/config.yml" <<END
version: 0.1
storage:
  filesystem: {rootdirectory: /var/lib/docker-registry}
  maintenance:
    readonly: {enabled: true}
    uploadpurging: {enabled: false}
http: {addr: ":5000"}
END
  # Holding up the boot until it answers spares the first pull a retry.
  mkdir "$dir/upper/etc/systemd/system/docker-registry.service.d"
  cat >"$dir/upper/etc/systemd/system/docker-registry.service.d/ready.conf" <<END
[Service]
ExecStartPost=sh -c 'until curl -sf -o /dev/null http://127.0.0.1:5000/v2/; do sleep 0.1; done'
END
  enable_service "$dir" docker-registry
}

provision_node() {
  local dir=$1
  local containerd=$dir/upper/etc/containerd registry
  registry=http://$(host_address ctl):5000
  mkdir -p "$containerd/certs.d/registry.k8s.io" "$dir/upper/opt/cni"
  ln -s /usr/lib/cni "$dir/upper/opt/cni/bin"
  cat >"$containerd/certs.d/registry.k8s.io/hosts.toml" <<END
server = "$registry"
[host."$registry"]
END
  [[ -z ${SLIPWAY_LAB_NETWORK_ADDONS:-} ]] || cp -r "$containerd"/certs.d/{registry.k8s.io,_default}
  cat >"$containerd/config.toml" <<END
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$(grep -m 1 /pause: "$(images_entry)/list")"
# A host may not lower OOM scores or load AppArmor profiles, and may have no hugetlb controller.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
END
  enable_service "$dir" containerd
}
