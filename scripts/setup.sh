#!/usr/bin/env bash
# Installs what one of the Makefile's targets needs, and does nothing if it is there already.
#
#   setup.sh demo|test|bench|lint|package   system packages, and that dependency group in .venv
#   setup.sh neon FOLDER                    a cross compiler and QEMU, and Arm's cmocka in FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
group=$1
python=${PYTHON:-python3}

# Each need is a Debian package and a command that succeeds where it is met.
missing=()
need() {
    local package=$1
    shift
    "$@" >/dev/null 2>&1 || missing+=("$package")
}

list_needs() {
    missing=()
    need gcc cc --version
    need cmake cmake --version
    if [[ $group == neon ]]; then
        need gcc-aarch64-linux-gnu aarch64-linux-gnu-gcc --version
        need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
        need qemu-user qemu-aarch64 --version
        return
    fi
    need libc6-dev cc -E -include stdio.h -x c /dev/null
    need python3-venv "$python" -c 'import ensurepip'
    need python3-dev "$python" -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
    need pkg-config pkg-config --version
    need libarchive-dev pkg-config libarchive
    need libcsv-dev cc -E -include csv.h -x c /dev/null
    need libjansson-dev pkg-config jansson
    need libjpeg-dev pkg-config libjpeg
    need libpcre2-dev pkg-config libpcre2-8
    need libpng-dev pkg-config libpng
    need libmpg123-dev pkg-config libmpg123
    need libsndfile1-dev pkg-config sndfile
    need libutf8proc-dev pkg-config libutf8proc
    need zlib1g-dev pkg-config zlib
    if [[ $group != demo ]]; then
        need libcmocka-dev pkg-config cmocka
        need graphviz dot -V
    fi
    if [[ $group == lint ]]; then
        need clang clang --version
        need clang-format clang-format --version
        need clang-tidy clang-tidy --version
    fi
    if [[ $group == package ]]; then
        need g++ c++ --version
        need musl-tools musl-gcc --version
        # What the static libarchive needs, beyond the dependencies of libarchive-dev.
        need libacl1-dev pkg-config libacl
        need liblz4-dev pkg-config liblz4
        need libzstd-dev pkg-config libzstd
    fi
}

install_system_packages() {
    list_needs
    ((${#missing[@]})) || return 0
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    if command -v apt-get >/dev/null && command -v "${as_root[0]}" >/dev/null; then
        # One source that cannot be reached must not stop the others.
        "${as_root[@]}" apt-get update -qq || true
        "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" || true
        list_needs
    fi
    if ((${#missing[@]})); then
        echo "Install these, here by their names in Debian: ${missing[*]}" >&2
        exit 1
    fi
}

install_python_packages() {
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "sprat needs Python 3.11 or later: name one, as in 'make PYTHON=python3.12'" >&2
        exit 1
    fi
    [[ .venv/$group.installed -nt pyproject.toml ]] && return
    [[ -x .venv/bin/pip ]] || "$python" -m venv .venv
    .venv/bin/pip install --quiet 'pip>=25.1'
    .venv/bin/pip install --quiet --group "$group"
    # Lets .venv/bin/python import the build, outside make too.
    echo "$PWD/build/python" >"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/sprat-build.pth"
    touch ".venv/$group.installed"
}

# With package lists of its own, so that the system's architectures stay as they are.
unpack_arm_cmocka() {
    local folder
    folder=$(realpath -m "$1")
    [[ -e $folder/usr/include/cmocka.h ]] && return
    mkdir -p "$folder/lists/partial"
    cd "$folder"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder" -o Dir::State::status=/dev/null)
    "${apt[@]}" update || true
    if ! "${apt[@]}" download libcmocka0 libcmocka-dev; then
        echo "Unpack Debian's libcmocka0 and libcmocka-dev for arm64 into $folder" >&2
        exit 1
    fi
    dpkg-deb --extract libcmocka0_*.deb .
    dpkg-deb --extract libcmocka-dev_*.deb .
}

install_system_packages
if [[ $group == neon ]]; then
    unpack_arm_cmocka "$2"
else
    install_python_packages
fi
