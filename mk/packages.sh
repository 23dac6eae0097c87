#!/bin/sh
# Installs the Debian packages of the given groups that are missing. It says which, and uses sudo only then.
set -eu

packages_of() {
    case $1 in
    build)
        echo gcc g++ libc6-dev protobuf-c-compiler libprotobuf-c-dev libuv1-dev libsqlite3-dev libjansson-dev \
            libinih-dev libxlsxwriter-dev libyaml-dev libexpat1-dev zlib1g-dev libxxhash-dev libfast-float-dev \
            libdragonbox-dev libsystemd-dev libmicrohttpd-dev nettle-dev
        ;;
    test) echo libcmocka-dev python3 python3-pytest python3-openpyxl python3-protobuf protobuf-compiler procps ;;
    deb) echo dpkg-dev ;;
    packaging) echo dpkg-dev groff-base systemd zsh ;;
    # Node.js from elsewhere has its own npm, and conflicts with Debian's.
    web) command -v npm >/dev/null || echo nodejs npm ;;
    browser) echo chromium firefox-esr fonts-liberation ;;
    spreadsheet) echo libreoffice-calc-nogui ;;
    slurm) echo slurmctld slurmd slurm-client slurm-wlm-jwt-plugin munge iproute2 util-linux ;;
    lint) echo clang-format clang-tidy shellcheck mypy ;;
    coverage) echo clang libclang-rt-dev llvm ;;
    fuzz) echo clang libclang-rt-dev ;;
    dist) echo dpkg-dev python3 qemu-user ;;
    test-dist) echo git iproute2 util-linux ;;
    *)
        echo "$0: unknown group '$1'" >&2
        exit 2
        ;;
    esac
}

wanted=$(for group; do packages_of "$group"; done)
if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. drift needs the equivalents of: $wanted" >&2
    exit 0
fi

set --
for package in $wanted; do
    dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "There is no sudo here. Ask an administrator to install these packages." >&2
        exit 1
    fi
}

echo "Installing the missing packages: $*"
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
