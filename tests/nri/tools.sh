#!/usr/bin/env bash
# usage: tools.sh runtime|containerd
# Puts what a stage needs in the cache's `nri` folder. Debian 12 has no NRI, so Go, NRI's library
# and containerd come from Debian 13. They are unpacked, and neither installed nor started.
set -euo pipefail
# shellcheck source=tests/rig/env.sh
. "$(dirname "$0")/../rig/env.sh"

tools=$cache/nri
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9

# Runs apt-get with lists of its own, as on a Debian 13 that has nothing installed.
apt_13() {
    local options=(-qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none"
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work/cache"
        -o APT::Sandbox::User=root)
    if [[ ! -d $work/lists ]]; then
        mkdir -p "$work"/{none,lists/partial,cache/archives/partial}
        touch "$work/status"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) trixie main" \
            >"$work/sources.list"
        apt-get "${options[@]}" update
    fi
    apt-get "${options[@]}" "$@"
}

# The mirror that this machine takes Debian from.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# Unpacks the packages in the work folder. The folder appears whole or not at all.
unpack_as() {
    local deb
    rm -rf "$tools/$1.new"
    for deb in "$work"/*.deb; do
        dpkg -x "$deb" "$tools/$1.new"
        rm "$deb"
    done
    mv "$tools/$1.new" "$tools/$1"
}

fetch_go() {
    local packages
    [[ -d $tools/go ]] && return
    apt_update
    mapfile -t packages < <(apt_13 install --simulate --no-install-recommends golang-1.24-go \
        golang-github-containerd-nri-dev | awk '$1 == "Inst" && $2 ~ /^golang-/ { print $2 }')
    (cd "$work" && apt_13 download "${packages[@]}")
    unpack_as go
}

# Builds a program of this folder, unless its source is as it was last time.
build() {
    local source=tests/nri/$1/main.go
    cmp --quiet "$source" "$tools/$1.go" && return
    fetch_go
    local -x GOROOT=$tools/go/usr/lib/go-1.24 GOPATH=$tools/go/usr/share/gocode GOCACHE=$tools/go-cache
    local -x GO111MODULE=off GOTOOLCHAIN=local GOFLAGS='' CGO_ENABLED=0
    [[ -z $("$GOROOT/bin/gofmt" -l "$source") ]] || die "$source needs gofmt"
    "$GOROOT/bin/go" build -ldflags '-s -w' -o "$tools/$1" "$source"
    cp "$source" "$tools/$1.go"
}

fetch_containerd() {
    [[ -d $tools/containerd ]] && return
    apt_update
    # Debian 13's runc needs a newer C library, so that one is this release's.
    (cd "$work" && apt_13 download containerd && apt-get download -qq -o APT::Sandbox::User=root runc)
    unpack_as containerd
}

case $1 in
runtime) build runtime ;;
containerd)
    build cri
    fetch_containerd
    # The guest cannot write beside the fakes.
    cc -O1 -Itests/fakes/include tests/fakes/client.c -lm -ldl -o "$tools/client"
    ;;
*) die "usage: tools.sh runtime|containerd" ;;
esac
