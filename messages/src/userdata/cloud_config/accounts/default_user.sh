# shellcheck shell=sh disable=SC1091
default_user=$(cat /etc/cloud/cloud.cfg /etc/cloud/cloud.cfg.d/*.cfg 2>/dev/null |
    awk '$1 == "default_user:" { within = 1 } within && $1 == "name:" { name = $2; within = 0 } END { print name }' |
    tr -d "\"'")
[ -n "$default_user" ] || default_user=$(. /etc/os-release && echo "$ID")
if ! id -- "$default_user" >/dev/null 2>&1; then
    echo "this machine lacks its image's default user, $default_user; name one in the cloud-config, as user: NAME" >&2
    exit 1
fi
