# Tells whether this machine can host the lab.
# shellcheck shell=bash

PROGRAMS=(curl depmod dpkg-deb flock ip kill losetup mmdebstrap modprobe mountpoint nsenter pivot_root python3 setpriv setsid tar unshare)

check() {
  local reasons reason
  reasons=$(obstacles)
  [[ -n $reasons ]] || return 0
  while read -r reason; do say "$reason"; done <<<"$reasons"
  exit 1
}

obstacles() {
  local program module
  [[ $(uname -s) == Linux ]] || { echo "needs Linux" && return; }
  [[ $ARCH == amd64 || $ARCH == arm64 ]] || echo "needs an amd64 or arm64 machine, not $ARCH"
  [[ $CACHE != *[,:\|[:space:]]* ]] || echo "SLIPWAY_LAB_CACHE must not contain spaces, ',', ':' or '|'"
  for program in "${PROGRAMS[@]}"; do
    type -P "$program" >/dev/null || echo "needs $program, which \`scripts/install-tools lab\` installs"
  done
  ((EUID == 0)) || { echo "needs root" && return; }
  for module in $(missing_modules); do
    modprobe --quiet --dry-run "$module" 2>/dev/null || echo "needs the kernel module $module"
  done
  losetup --find &>/dev/null || echo "needs loop devices"
  cgroup_obstacles
  namespace_obstacles
}

cgroup_obstacles() {
  local controller
  for controller in cpu cpuset memory pids; do
    if cgroups_come_from_systemd; then
      grep -qw "$controller" "$CGROUPS/cgroup.controllers" || echo "needs the $controller cgroup controller"
    elif cgroups_are_v2; then
      [[ -w $CGROUPS ]] && grep -qw "$controller" "$CGROUPS/cgroup.subtree_control" ||
        echo "needs $controller in a writable $CGROUPS/cgroup.subtree_control"
    else
      [[ -w $CGROUPS/$controller ]] || echo "needs a writable $CGROUPS/$controller"
    fi
  done
  cgroups_are_v2 || [[ -w $CGROUPS/systemd ]] || echo "needs a writable $CGROUPS/systemd"
}

namespace_obstacles() {
  local probe error
  if ! error=$(unshare --mount --pid --net --uts --ipc --cgroup --fork true 2>&1); then
    echo "needs to make namespaces: $error"
    return
  fi
  error=$(unshare --net sh -c 'ip link add type bridge && ip link add type veth' 2>&1) ||
    echo "needs bridges and veth links: $error"

  probe=$(mktemp -d "$LABS.XXXXXX")
  mkdir "$probe"/{lower,upper,work,root}
  unshare --mount mount -t overlay -o "lowerdir=$probe/lower,upperdir=$probe/upper,workdir=$probe/work" \
    overlay "$probe/root" 2>/dev/null || echo "needs ${LABS%/*} on a filesystem that overlayfs can write to, such as ext4 or xfs"
  rm -rf "$probe"
}
