#!/bin/sh
# Runs tests with each worker process emulated as x86-64. It needs Debian on another processor, and root.
# Usage: tools/as-x86.sh CPU PYTEST_ARGUMENTS...   CPU is a name from `qemu-x86_64 -cpu help`.
set -eu
cpu=$1
shift
root=$PWD/.cache/x86

if [ ! -e "$root/ready" ]; then
    apt-get install -y -qq qemu-user >/dev/null
    # Debian's own Python, only unpacked, so that this machine's packages stay as they are.
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
    touch "$root/apt/status"
    set_apart="-qq -o APT::Architecture=amd64 -o APT::Architectures::=amd64 -o Dir::State=$root/apt
        -o Dir::State::status=$root/apt/status -o Dir::Cache=$root/apt"
    apt-get $set_apart update
    apt-get $set_apart install -y --download-only --no-install-recommends python3 libstdc++6
    for package in "$root"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
    mkdir -p "$root/lib64"
    ln -sf "$(find "$root" -type f -name ld-linux-x86-64.so.2)" "$root/lib64/"
    version=$(basename "$(readlink "$root/usr/bin/python3")")
    .venv/bin/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' |
        .venv/bin/pip install -q -r /dev/stdin --target "$root/packages" --only-binary :all: \
            --python-version "${version#python}" --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64
    touch "$root/ready"
fi

export WORKER_PYTHON="env PYTHONPATH=$root/packages:$PWD/worker:$PWD/engine qemu-x86_64 -cpu $cpu -L $root $root/usr/bin/python3"
exec .venv/bin/pytest "$@"
