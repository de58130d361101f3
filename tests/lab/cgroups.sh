# Keeps each host's processes in cgroups named after it, on cgroup v1 or v2.
# shellcheck shell=bash

CGROUPS=/sys/fs/cgroup

cgroup_name() {
  echo "slipway-lab.$LAB.$1.scope"
}

cgroups_are_v2() {
  [[ -e $CGROUPS/cgroup.controllers ]]
}

# On v2, a machine's systemd owns the tree, and hands out a part with its controllers.
cgroups_come_from_systemd() {
  cgroups_are_v2 && [[ -d /run/systemd/system ]]
}

# Prints the directory of a process's cgroup in each mounted hierarchy.
cgroups_of() {
  local controllers path hierarchy
  while IFS=: read -r _ controllers path; do
    hierarchy=$CGROUPS/${controllers#name=}
    [[ -n $controllers ]] || cgroups_are_v2 || hierarchy=$CGROUPS/unified
    [[ ! -d $hierarchy ]] || echo "${hierarchy%/}${path%/}"
  done <"/proc/$1/cgroup"
}

cgroups_hold() {
  grep -qsF "/$(cgroup_name "$1")" "/proc/$2/cgroup"
}

cgroups_join() {
  local group
  for group in $(cgroups_of "$1"); do echo "$BASHPID" >"$group/cgroup.procs"; done
}

# Replaces the calling shell with a command in new cgroups for the host.
cgroups_exec() {
  local name parents parent setting
  name=$(cgroup_name "$1")
  shift
  if cgroups_come_from_systemd; then
    exec systemd-run --quiet --collect --scope --unit="$name" --property=Delegate=yes --property=TasksMax=infinity "$@"
  fi
  # On v2 a cgroup that holds processes, as the caller's does, cannot pass controllers on.
  if cgroups_are_v2; then parents=$CGROUPS; else parents=$(cgroups_of self); fi
  for parent in $parents; do
    mkdir "$parent/$name" || exit
    if ! cgroups_are_v2 && [[ -e $parent/cpuset.cpus ]]; then
      for setting in cpuset.{cpus,mems}; do cat "$parent/$setting" >"$parent/$name/$setting"; done
    fi
    echo "$BASHPID" >"$parent/$name/cgroup.procs" || exit
  done
  exec "$@"
}

# Kills the processes of the hosts that match a pattern, and removes their cgroups.
cgroups_destroy() {
  local name groups deadline=$((SECONDS + 60))
  name=$(cgroup_name "$1")
  # Other cgroups come and go during these walks, so their errors mean nothing.
  while mapfile -t groups < <(find "$CGROUPS" -type d -name "$name" -prune 2>/dev/null) && ((${#groups[@]})); do
    ((SECONDS < deadline)) || die "cannot empty ${groups[*]}"
    {
      find "${groups[@]}" -name cgroup.procs -exec cat {} + | sort -u | grep -vx 0 | xargs -r kill -KILL || true
      # On v1 a frozen process does not die until it is thawed.
      find "${groups[@]}" -name freezer.state -exec tee {} + <<<THAWED || true
      find "${groups[@]}" -depth -type d -exec rmdir {} + || sleep 0.1
    } &>/dev/null
  done
  # The scope's name is not free again until systemd has noticed.
  ! cgroups_come_from_systemd || systemctl --quiet stop "$name" 2>/dev/null || true
}
