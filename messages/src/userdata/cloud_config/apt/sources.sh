# shellcheck shell=sh disable=SC1091,SC2034,SC2154
. /etc/os-release
RELEASE=${VERSION_CODENAME:?is not in /etc/os-release}
architecture=$(dpkg --print-architecture)
case $ID-$architecture in
ubuntu-amd64 | ubuntu-i386) stock=http://archive.ubuntu.com/ubuntu stock_security=http://security.ubuntu.com/ubuntu ;;
ubuntu-*) stock=http://ports.ubuntu.com/ubuntu-ports stock_security=$stock ;;
*) stock=https://deb.debian.org/debian stock_security=https://deb.debian.org/debian-security ;;
esac
PRIMARY='' SECURITY='' disabled=''

# Writes standard input to $1, whole or not at all.
put() {
    cat >"$work/file"
    install -D -m 0644 "$work/file" "$1"
}
# Fetches the key $2 from the server $1, into $3. gpg takes no other key than the one asked for.
receive_key() {
    need gpg gnupg
    need dirmngr dirmngr
    home=$(mktemp -d -p "$work")
    echo honor-http-proxy >"$home/dirmngr.conf"
    gpg --homedir "$home" --batch --keyserver "$1" --recv-keys "$2" || true
    gpg --homedir "$home" --batch --export "$2" >"$home/key"
    gpgconf --homedir "$home" --kill all
    [ -s "$home/key" ] || fail "$1 did not send the key $2; give the key itself, as key"
    put "$3" <"$home/key"
}
suite() {
    case " $disabled " in *" $2 "*) ;; *) printf 'deb %s %s %s\n' "$1" "$2" "$components" ;; esac
}
distribution_sources() {
    components=main
    [ "$ID" != ubuntu ] || components='main restricted universe multiverse'
    for name in "$RELEASE" "$RELEASE-updates" "$RELEASE-backports"; do suite "$PRIMARY" "$name"; done
    suite "$SECURITY" "$RELEASE-security"
}
# Debian's mirrors keep its security updates apart, and Ubuntu's do not.
settle_mirrors() {
    [ "$ID" != ubuntu ] || SECURITY=${SECURITY:-$PRIMARY}
    PRIMARY=${PRIMARY:-$stock} SECURITY=${SECURITY:-$stock_security}
}
# Puts standard input at $1, in the place of the distribution's sources. apt passes over a file that ends in .disabled.
replace_sources() {
    for old in /etc/apt/sources.list "/etc/apt/sources.list.d/$ID.sources"; do
        [ ! -e "$old" ] || [ -e "$old.disabled" ] || cp "$old" "$old.disabled"
        rm -f "$old"
    done
    put "$1"
}
