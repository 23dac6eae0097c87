#!/bin/sh
# web.sh install FOLDER [NPM FLAGS]   installs the dashboard's locked packages in FOLDER/node_modules
# web.sh bundle FOLDER                builds the page into FOLDER/dist
#
# Without Node.js or the registry, `bundle` leaves empty files and succeeds, so that drift still builds. They are dated
# long ago, which makes the next make try again.
set -eu

web=daemon/web
verb=$1
folder=$2
shift 2

install_packages() {
    cmp -s $web/package-lock.json "$folder/installed" && return
    cp $web/package.json $web/package-lock.json "$folder/"
    (cd "$folder" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --prefer-offline \
        --fetch-retries=1 --fetch-retry-mintimeout=1000 --fetch-timeout=20000 "$@") >"$folder/npm.log" 2>&1 || return
    cp $web/package-lock.json "$folder/installed"
}

go_without() {
    echo "The dashboard is left out of driftd, because $1. All else works. To add it: mk/packages.sh web && make" >&2
    for file in app.js app.css report.html; do
        [ -f "$folder/dist/$file" ] && [ ! -s "$folder/dist/$file" ] && continue
        : >"$folder/dist/$file"
        touch -d @1 "$folder/dist/$file"
    done
    exit 0
}

# Builds with different sanitizers share the folder, and may run at once.
mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9

if [ "$verb" = install ]; then
    install_packages "$@" || { cat "$folder/npm.log" >&2 && exit 1; }
    exit 0
fi

mkdir -p "$folder/dist"
if ! command -v npm >/dev/null || ! node -e 'process.exit(parseInt(process.versions.node) < 18 ? 1 : 0)' 2>/dev/null; then
    go_without "it needs npm and Node.js 18 or later"
fi
install_packages --omit=dev || go_without "npm could not fetch its packages (see $folder/npm.log)"
NODE_PATH=$(cd "$folder" && pwd)/node_modules node $web/bundle.js "$folder/dist"
