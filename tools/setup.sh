#!/usr/bin/env bash
# Usage: tools/setup.sh VENV [EXTRAS]
# Installs what is missing of PostgreSQL, PL/Python and a virtual environment, on Debian or
# Ubuntu. It creates no cluster, and upgrades or restarts none.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$1
extras=${2:-}

fail() { echo "$*" >&2; exit 1; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

refresh_package_lists() {
    command -v apt-get >/dev/null || fail "Without apt, install PostgreSQL 15+, PL/Python and Python 3.11+ yourself."
    [ -n "${refreshed:-}" ] || as_root apt-get update -qq
    refreshed=yes
}

apt_install() {
    echo "Installing with apt: $*"
    refresh_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

newest_server() {
    find /usr/lib/postgresql -path '*/bin/postgres' 2>/dev/null | cut -d/ -f5 | sort -n | awk '$1 >= 15' | tail -n 1
}

install_server() {
    apt_install postgresql-common
    major=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]\+\)$/\1/p')
    [ "${major:-0}" -ge 15 ] || fail "This system offers no PostgreSQL 15 or later. Add apt.postgresql.org."
    # The package would otherwise create and start a cluster named main.
    setting=/etc/postgresql-common/createcluster.d/pgcontext-rerank.conf
    trap 'as_root rm -f $setting' EXIT
    as_root mkdir -p "$(dirname $setting)"
    echo 'create_main_cluster = false' | as_root tee $setting >/dev/null
    apt_install "postgresql-$major" "postgresql-plpython3-$major"
}

unpack_pgbouncer() {
    refresh_package_lists
    # shellcheck disable=SC2046
    apt_install $(apt-cache depends pgbouncer | sed -n 's/.*Depends: \(lib\(event\|c-\?ares\).*\)/\1/p')
    echo "Unpacking pgbouncer into $venv"
    mkdir -p "$venv/pgbouncer"
    (cd "$venv/pgbouncer" && apt-get download -qq pgbouncer 2>/dev/null && dpkg -x pgbouncer_*.deb .)
}

if [ -z "${PG_CONFIG:-}" ] && [ -e /etc/debian_version ]; then
    major=$(newest_server || true)
    if [ -z "$major" ]; then
        install_server
    elif [ ! -e "/usr/share/postgresql/$major/extension/plpython3u.control" ]; then
        # Any other version would upgrade the server, and so restart its clusters.
        installed=$(dpkg-query -W -f '${Version}' "postgresql-$major")
        if command -v pg_lsclusters >/dev/null && pg_lsclusters -h | grep -q "^$major .* online"; then
            apt_install "postgresql-plpython3-$major=$installed" ||
                fail "Upgrade postgresql-$major when a restart suits you, then run this again."
        else
            apt_install "postgresql-plpython3-$major"
        fi
    fi
fi

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ca-certificates
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "Python 3.11 or later is needed."

if [[ $extras == *test* ]]; then
    command -v git >/dev/null || apt_install git
    # Ubuntu's is a snap, which this script does not install; the console's tests then skip.
    command -v chromium >/dev/null || ! grep -qx ID=debian /etc/os-release || apt_install chromium
    # Playwright's driver needs it.
    [ ! -e /etc/debian_version ] || dpkg -s libatomic1 >/dev/null 2>&1 || apt_install libatomic1
    # Without npm, the manual's example for Node skips.
    if command -v npm >/dev/null && [ ! -e "$venv/node/node_modules/pg" ]; then
        echo "Installing node-postgres into $venv"
        npm install --silent --prefix "$venv/node" pg@8
    fi
    if ! PATH=$PATH:/usr/sbin command -v pgbouncer >/dev/null; then
        # Unpacked, not installed: the package would start a service.
        [ -e "$venv/pgbouncer/usr/sbin/pgbouncer" ] || unpack_pgbouncer
    fi
fi

stamp="$venv/.installed-$(echo "$PWD $extras" | cat - pyproject.toml extension/*.control | cksum | cut -d' ' -f1)"
if [ ! -e "$stamp" ]; then
    echo "Installing this project${extras:+ with [$extras]} and its libraries into the virtual environment $venv"
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --editable ".${extras:+[$extras]}"
    touch "$stamp"
fi
