#!/bin/sh
# needs.sh FLAGS...: fails with a list of what a build from source lacks. `make needs` gives it the compilers and flags.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
missing=

lack() {
    missing="$missing
  $1"
}

report() {
    [ -n "$missing" ] || return 0
    cat >&2 <<END
drift cannot be built here. These are missing or too old:$missing
On Debian 12, \`mk/packages.sh build web\` installs them all. For other places, set CPPFLAGS and LDFLAGS.
The wheels and archives that \`make dist\` writes need none of them: see docs/install.md.
END
    exit 1
}

# builds COMPILER HEADER CONDITION FLAGS...
builds() {
    printf '#include <%s>\n#if !(%s)\n#error too old\n#endif\nint main(void) { return 0; }\n' "$2" "$3" >"$scratch/probe"
    compiler=$1
    shift 3
    $compiler "$scratch/probe" -o "$scratch/out" "$@" 2>/dev/null
}

in_c="$CC -x c" in_cxx="$CXX -std=c++17 -fsyntax-only -x c++"
builds "$in_c" stddef.h '__GNUC__ >= 8 || __clang__' "$@" || lack "a C compiler, gcc 8 or later (CC is $CC)"
builds "$in_cxx" array 1 "$@" || lack "a C++17 compiler, g++ 8 or later (CXX is $CXX)"
report
command -v protoc-c >/dev/null || lack "protobuf-c's compiler (protoc-c)"
builds "$in_c" features.h '__GLIBC_PREREQ(2, 28)' "$@" || lack "glibc 2.28"
builds "$in_cxx" fast_float/fast_float.h 1 "$@" || lack "fast_float (fast_float/fast_float.h)"
builds "$in_cxx" dragonbox/dragonbox.h 1 "$@" || lack "Dragonbox (dragonbox/dragonbox.h)"
while IFS='|' read -r name header library condition; do
    builds "$in_c" "$header" "${condition:-1}" "$@" ${library:+"-l$library"} ||
        lack "$name ($header${library:+ and lib$library})"
done <<END
protobuf-c|protobuf-c/protobuf-c.h|protobuf-c
libuv 1.33|uv.h|uv|UV_VERSION_HEX >= 0x012100
SQLite 3.32|sqlite3.h|sqlite3|SQLITE_VERSION_NUMBER >= 3032000
jansson 2.13|jansson.h|jansson|JANSSON_VERSION_HEX >= 0x020d00
libmicrohttpd 0.9.71|microhttpd.h|microhttpd|MHD_VERSION >= 0x00097100
zlib 1.2.9|zlib.h|z|ZLIB_VERNUM >= 0x1290
xxHash 0.8|xxhash.h||XXH_VERSION_NUMBER >= 800
libxlsxwriter|xlsxwriter.h|xlsxwriter
inih|ini.h|inih
libyaml|yaml.h|yaml
expat|expat.h|expat
nettle|nettle/memops.h|nettle
libsystemd|systemd/sd-daemon.h
END
report
