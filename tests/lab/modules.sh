# Loads the kernel modules that hosts need and cannot load themselves.
# shellcheck shell=bash

MODULES=(overlay loop xfs br_netfilter nf_conntrack nf_tables)

# A module that is built into the kernel may have no entry in /sys/module.
module_is_loaded() {
  [[ ! -d /sys/module/$1 ]] || return 0
  case $1 in
    overlay | xfs) grep -qw "$1" /proc/filesystems ;;
    br_netfilter) [[ -d /proc/sys/net/bridge ]] ;;
    nf_tables) grep -qsw nft_do_chain /proc/kallsyms ;;
    *) false ;;
  esac
}

missing_modules() {
  local module
  for module in "${MODULES[@]}"; do module_is_loaded "$module" || echo "$module"; done
}

load_modules() {
  local module
  for module in $(missing_modules); do
    say "loading the kernel module $module, which stays loaded"
    modprobe "$module"
  done
}

# Lets modprobe succeed, without doing anything, in a host with these files.
declare_modules_built_in() {
  local directory
  directory=$1/usr/lib/modules/$(uname -r)
  mkdir -p "$directory"
  printf 'kernel/%s.ko\n' "${MODULES[@]}" >"$directory/modules.builtin"
  touch "$directory"/modules.{order,builtin.modinfo}
  depmod --basedir "$1/usr"
}
