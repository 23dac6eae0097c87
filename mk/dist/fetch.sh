#!/bin/sh
# fetch.sh FOLDER: unpacks Debian 12's builds of drift's libraries in FOLDER/amd64 and FOLDER/arm64, and the sources of
# two in FOLDER/source. It asks this machine's mirrors, with package lists of its own, so it needs no root.
set -eu

built="libprotobuf-c-dev libuv1-dev libsqlite3-dev libjansson-dev libinih-dev libyaml-dev libexpat1-dev zlib1g-dev
    nettle-dev libminizip-dev libxxhash-dev libfast-float-dev libdragonbox-dev libsystemd-dev"
# Debian's builds of these need GnuTLS and OpenSSL, of which drift uses nothing.
compiled="libmicrohttpd libxlsxwriter"

rm -rf "$1"
mkdir -p "$1/apt/lists/partial" "$1/source" "$1/amd64" "$1/arm64"
cd "$1"
folder=$PWD

# shellcheck disable=SC2016 # These are apt's variables.
apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
    grep -E ' bookworm(-security)? main$' | sort -u | sed 's/.*/deb [arch=amd64,arm64] &\ndeb-src &/' >apt/sources.list
if [ ! -s apt/sources.list ]; then
    echo "make dist takes its libraries from Debian 12 (bookworm), which is not among apt's sources here." >&2
    exit 1
fi

own_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$folder/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$folder/apt/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt" \
        -o Dir::Cache::pkgcache=pkgcache.bin -o APT::Architectures=amd64,arm64 -o Acquire::Languages=none \
        -o Acquire::GzipIndexes=false -o Acquire::Retries=3 "$@" >"$folder/apt/log" 2>&1 ||
        { cat "$folder/apt/log" >&2 && exit 1; }
}

own_apt update --error-on=any
for architecture in amd64 arm64; do
    cd "$folder/$architecture"
    # shellcheck disable=SC2046,SC2086 # Lists of words.
    own_apt download $(printf "%s:$architecture " $built)
    for package in *.deb; do
        dpkg-deb -x "$package" .
    done
done
cd "$folder/source"
# shellcheck disable=SC2086
own_apt source $compiled
rm -rf "$folder/apt"
