#!/usr/bin/env bash
# Usage: tools/in-debian.sh RELEASE COMMAND [PACKAGE...]
# Runs COMMAND on a copy of this checkout, in a minimal Debian root of its own under .cache.
# A package named NAME/bookworm comes from that release. Needs root.
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(id -u)" = 0 ] || exec sudo -E "$0" "$@"
release=$1 command=$2
shift 2
root=${DEBIAN_ROOTS:-$PWD/.cache}/debian-$release

if [ ! -e "$root/ready" ]; then
    echo "Making a Debian $release root in $root"
    command -v debootstrap >/dev/null || { apt-get update -qq && apt-get install -y -qq debootstrap; }
    mkdir -p "$root"
    # Every release uses the script of sid, which even an older debootstrap has.
    debootstrap --variant=minbase --include=make,ca-certificates "$release" "$root" "" sid >/dev/null
    # No package may start a service.
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
    chmod +x "$root/usr/sbin/policy-rc.d"
    touch "$root/ready"
fi
if [[ $* == */bookworm* ]]; then
    sed "s/ $release / bookworm /" "$root/etc/apt/sources.list" >"$root/etc/apt/sources.list.d/bookworm.list"
fi
cp /etc/hosts /etc/resolv.conf "$root/etc/"
# Its apt fetches as this machine's does, which may be through a proxy or from a snapshot.
apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Valid-Until >"$root/etc/apt/apt.conf.d/90host"
mkdir -p "$root/project" "$root/usr/local/share/ca-certificates"
# So that it trusts what this machine trusts, such as a company's proxy.
cp /etc/ssl/certs/ca-certificates.crt "$root/usr/local/share/ca-certificates/host.crt"
chroot "$root" update-ca-certificates >/dev/null 2>&1
find "$root/project" -mindepth 1 -maxdepth 1 ! -name .venv ! -name .cache -exec rm -rf {} +
git ls-files -z --cached --others --exclude-standard | tar -c --null -T - --ignore-failed-read | tar -x -C "$root/project"
cp -r .git "$root/project/"  # The upgrade's tests build an earlier release from it.

[ $# = 0 ] || command="apt-get update -qq && apt-get install -y -qq --no-install-recommends $* >/dev/null && $command"
# The mounts live in a namespace of their own, and end with it.
exec unshare --mount sh -ec '
    mount --rbind /dev "$1/dev"
    mount -t proc proc "$1/proc"
    mount --rbind /sys "$1/sys"
    exec chroot "$1" env PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
        sh -ec "cd /project; $2"' - "$root" "$command"
