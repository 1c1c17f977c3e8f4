#!/usr/bin/env bash
# Builds cdi-witness in the cache. Debian 12 lacks the CDI library and a Go that can compile it, so
# Debian 13's are unpacked in a temporary folder. Nothing is installed.
set -euo pipefail
# shellcheck source=tests/rig/env.sh
. "$(dirname "$0")/../rig/env.sh"

cmp --quiet tests/cdi/witness.go "$cache/cdi/witness.go" && exit
say "building the CDI witness"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial archives/partial "$cache/cdi"
touch status
# shellcheck disable=SC2016 # apt expands it.
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work"
    -o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" install --download-only --yes --no-install-recommends \
    golang-go golang-tags.cncf-container-device-interface-dev >/dev/null
for package in archives/golang-*.deb; do
    dpkg -x "$package" root
done
GO111MODULE=off CGO_ENABLED=0 GOPATH=$work/root/usr/share/gocode GOCACHE=$work/objects \
    root/usr/lib/go/bin/go build -o "$cache/cdi/cdi-witness" "$repo/tests/cdi/witness.go"
cp "$repo/tests/cdi/witness.go" "$cache/cdi/"
