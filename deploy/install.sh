#!/usr/bin/env bash
# Installs or upgrades opsd. Each run builds a release beside the last, and switches only once that works.
set -euo pipefail
umask 022

usage() {
    cat <<'END'
usage: install.sh [OPTION]...

  --prefix DIR     put everything under DIR; make no user and leave systemd alone
  --wheels DIR     install offline from this folder of wheels, opsd's own among them
  --python PATH    Python 3.11 or later (default: /usr/bin/python3)
  --extras LIST    such as cluster,xgboost (default: those of the last install)
  --user NAME|UID  run as this existing user (default: that of the last install, else opsd)
END
}

fail() {
    echo "install.sh: $1" >&2
    exit "${2:-1}"
}

read_options() {
    prefix='' wheels='' python=/usr/bin/python3
    while (($#)); do
        case $1 in
        -h | --help) usage && exit ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
        --prefix | --wheels | --python | --extras | --user)
            (($# > 1)) || fail "$1 needs a value" 2
            [[ $2 || $1 == --extras ]] || fail "$1 needs a value" 2
            printf -v "${1#--}" %s "$2"
            shift 2
            ;;
        *) fail "there is no option $1; see --help" 2 ;;
        esac
    done
    [[ $prefix ]] && prefix=$(realpath -m -- "$prefix") && prefix=${prefix%/}
    # The prefix goes into a unit, a script and TOML, each with quoting of its own.
    [[ $prefix =~ ^[[:alnum:]/._+-]*$ ]] || fail "--prefix may hold only letters, digits and / . _ + -" 2
    [[ $prefix || $EUID == 0 ]] || fail "run this as root, or give --prefix" 2
    [[ ! $wheels ]] || compgen -G "$wheels/geo_opsd-*.whl" >/dev/null ||
        fail "$wheels holds no geo_opsd wheel; docs/deployment.md says how to fill it" 2
    "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        fail "$python is not Python 3.11 or later with venv; install python3-venv, or give --python" 2

    sources=$(dirname "$(dirname "$(realpath "$0")")")
    home=$prefix/opt/opsd etc=$prefix/etc/opsd launcher=$prefix/usr/local/bin/opsd
    unit=$prefix/etc/systemd/system/opsd.service
    previous=$(realpath -eq "$home/current") || true
    extras=${extras-$(remembered extras)}
    user=${user-$(remembered user)}
}

remembered() {
    [[ ! $previous ]] || cat "$previous/$1"
}

choose_user() {
    if ((EUID)); then
        user=${user:-$EUID}
    elif [[ ! $prefix && ${user:=opsd} == opsd ]]; then
        systemd-sysusers "$sources/systemd/opsd.sysusers"
    fi
    user=${user:-opsd}
    if uid=$(id -u -- "$user" 2>/dev/null); then
        gid=$(id -g -- "$user") group=$(id -gn -- "$user")
    elif [[ $user =~ ^[0-9]+$ ]]; then
        uid=$user gid=$user group=$user
    elif [[ $user == opsd ]]; then
        echo "There is no user opsd, so root owns the files. Make the user and run this again, or give --user."
        uid=0 gid=0 group=opsd
        return
    else
        fail "there is no user $user" 2
    fi
    ((uid)) || fail "the daemon must not run as root; give another --user" 2
    ((EUID == 0 || EUID == uid)) || fail "only root can install for another user" 2
}

# Root writes nothing in the state folder, where any operator could have left a link.
as_daemon() {
    if ((EUID == uid)); then
        (cd / && "$@")
    else
        (cd / && setpriv --reuid "$uid" --regid "$gid" --clear-groups "$@")
    fi
}

build_release() {
    release=$(mktemp -d "$home/releases/$(date -u +%Y%m%dT%H%M%SZ)-XXX")
    trap 'rm -rf "$release"' EXIT
    chmod 755 "$release"
    as_daemon test -x "$release" || fail "user $user cannot enter $home; choose another --prefix"
    as_daemon "$(realpath "$(command -v "$python")")" -c 'import venv' 2>/dev/null ||
        fail "user $user cannot run $python; give a --python that everyone can read"
    "$python" -m venv "$release"
    local what=("$sources${extras:+[$extras]}")
    [[ $wheels ]] && what=(--no-index --find-links "$wheels" "geo-opsd${extras:+[$extras]}")
    "$release/bin/pip" install --quiet --no-cache-dir --constraint "$sources/constraints.txt" "${what[@]}" ||
        fail "pip failed; the installed release is as it was"
    echo "$extras" >"$release/extras"
    echo "$user" >"$release/user"
}

# Copy a file, with its paths moved under the prefix.
place() {
    sed -E "s#(/usr/local/bin|/opt|/etc|/var/lib|/var/cache)/opsd#$prefix&#g
            s/^User=.*/User=$user/; s/^Group=.*/Group=$group/" "$sources/$1" | install -D "${@:3}" /dev/stdin "$2"
}

make_folders() {
    install -d -m 2750 -g "$gid" "$etc" "$etc/secrets"
    install -d -m 2770 -o "$uid" -g "$gid" "$prefix/var/lib/opsd"
    install -d -m 700 -o "$uid" -g "$gid" "$prefix/var/cache/opsd"
    [[ -e $etc/opsd.toml ]] || place deploy/opsd.toml "$etc/opsd.toml" -m 640
    chgrp "$gid" "$etc/opsd.toml"
}

back_up_ledger() {
    local state backup
    state=$(as_daemon "$release/bin/python" -c '
import sys, pathlib
from opsd.config import UsageError, load_config
try:
    print(load_config(pathlib.Path(sys.argv[1])).state_dir)
except UsageError as error:
    sys.exit(str(error))' "$etc/opsd.toml") ||
        fail "the new release refuses the configuration; the installed release is as it was"
    [[ -e $state/ledger.sqlite ]] || return 0
    backup=$state/backups/ledger-before-${release##*/}.sqlite
    [[ -d $state/backups ]] || as_daemon mkdir -m 2770 "$state/backups"
    as_daemon "$release/bin/opsd" ledger backup "$backup" --config "$etc/opsd.toml" >/dev/null ||
        fail "the ledger could not be backed up; the installed release is as it was"
    echo "The ledger is backed up in $backup."
}

switch_release() {
    place deploy/opsd "$launcher" -m 755
    place systemd/opsd.service "$unit" -m 644
    trap - EXIT
    [[ ! $previous ]] || ln -sfn "$previous" "$home/previous"
    ln -sfn "$release" "$home/next"
    mv -T "$home/next" "$home/current"
    for old in "$home"/releases/*; do
        # A daemon or a long training may still be running from it.
        [[ $old == "$release" || $old == "$previous" ]] || grep -qsF "$old/" /proc/[0-9]*/cmdline || rm -rf "$old"
    done
}

tell_systemd() {
    echo "$("$launcher" --version) is installed in $release."
    if [[ $prefix || ! -d /run/systemd/system ]]; then
        echo "The unit is $unit. Edit $etc/opsd.toml, try it with \`$launcher check\`, then start or restart the daemon."
        return
    fi
    systemctl daemon-reload
    if [[ $previous ]]; then
        systemctl try-restart opsd || fail "the new release did not start; see \`journalctl -u opsd\`"
    else
        echo "Edit $etc/opsd.toml, try it with \`sudo -u $user $launcher check\`, then: systemctl enable --now opsd"
    fi
}

unset extras user
read_options "$@"
choose_user
mkdir -p "$home/releases"
exec 9>"$home/install.lock"
flock -n 9 || fail "another install.sh is running"
build_release
make_folders
back_up_ledger
switch_release
tell_systemd
