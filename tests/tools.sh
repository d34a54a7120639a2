# shellcheck shell=bash
# Installs the programs that the tests and benchmarks lack, and puts them on PATH. Sourced from the workspace's root.
#
# Servers are unpacked below target/tools rather than installed, so that no package starts a service of its own.

tools=$PWD/target/tools
export PATH=$tools/bin:$PATH:$tools/debian/usr/bin:$tools/debian/usr/sbin:$tools/conda/bin

has() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

apt_ready() {
    has apt-get || { echo "Please install $1: this script can do so only with apt-get." >&2; exit 1; }
    [ -n "${apt_updated:-}" ] || as_root apt-get update -qq
    apt_updated=yes
}

# from_apt PROGRAM PACKAGE...
from_apt() {
    has "$1" && return
    apt_ready "$1"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${@:2}"
}

# unpack PROGRAM PACKAGE...
unpack() {
    has "$1" && return
    apt_ready "$1"
    mkdir -p "$tools/debian"
    (cd "$tools" && apt-get download -qq "${@:2}" && for file in *.deb; do dpkg-deb -x "$file" debian && rm "$file"; done)
}

# from_conda PROGRAM PACKAGE. Fails if the program is missing and there is no micromamba to fetch it with.
from_conda() {
    has "$1" && return
    has micromamba || return 1
    local verb=install
    [ -d "$tools/conda/conda-meta" ] || verb=create
    micromamba "$verb" -y -q -p "$tools/conda" -c conda-forge "$2" || exit
}

# Builds the etcd release that tests/etcd/go.mod names. Debian's and conda-forge's are out of support.
build_etcd() {
    [ "$tools/bin/etcdutl" -nt tests/etcd/go.sum ] && return
    # Any Go from 1.21 on fetches the release of Go that it needs.
    from_conda go go || from_apt go golang-go
    CGO_ENABLED=0 go build -C tests/etcd -o "$tools/bin/etcd" go.etcd.io/etcd/server/v3
    CGO_ENABLED=0 go build -C tests/etcd -o "$tools/bin/etcdutl" go.etcd.io/etcd/etcdutl/v3
    touch "$tools/bin/etcdutl"
}

# from_pypi REQUIREMENTS. Makes `python3` that of an environment which has them.
from_pypi() {
    if [ ! -x "$tools/python/bin/pip" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || from_apt python3-venv python3-venv
        python3 -m venv "$tools/python"
    fi
    export PATH=$tools/python/bin:$PATH
    python3 -m pip install -q --disable-pip-version-check -r "$1"
}
