# shellcheck shell=sh disable=SC2154
need update-locale locales
case $locale in
C | C.* | POSIX) ;;
*)
    # Debian's locale-gen takes no names, and reads them from its file. en_US.utf8 is en_US.UTF-8.
    line=$(awk -v wanted="$locale" 'function plain(name) { gsub("-", "", name); return tolower(name) }
        plain($1) == plain(wanted) || plain($1 "." $2) == plain(wanted) { print; exit }' /usr/share/i18n/SUPPORTED)
    [ -n "$line" ] || fail "there is no locale $locale in /usr/share/i18n/SUPPORTED"
    grep -qsxF -e "$line" /etc/locale.gen || printf '%s\n' "$line" >>/etc/locale.gen
    locale-gen --keep-existing
    ;;
esac
update-locale --locale-file="$file" LANG="$locale"
