#!/bin/sh
# libraries.sh ARCH TOOLS FETCHED FOLDER: fills FOLDER with headers, static libraries and licences for glibc 2.28, from
# what fetch.sh has put in FETCHED. TOOLS is the toolchain's prefix.
#
# A static library names no versions of glibc's functions, so Debian's builds link against the older glibc as they are.
set -eu
arch=$1 tools=$2 fetched=$(realpath "$3") here=$(realpath "$(dirname "$0")")

case $arch in
x86_64) debian=$fetched/amd64 ;;
aarch64) debian=$fetched/arm64 ;;
esac
built=$debian/usr/lib/$arch-linux-gnu
cflags="-O2 -fstack-protector-strong -D_FORTIFY_SOURCE=2 -w"

rm -rf "$4"
mkdir -p "$4/lib" "$4/licences" "$4/work/microhttpd" "$4/work/xlsxwriter"
cd "$4"
folder=$PWD
cp -R "$debian/usr/include" .
cp -R include/dragonbox-*/dragonbox "$fetched"/source/libxlsxwriter-*/include/* \
    "$fetched"/source/libmicrohttpd-*/src/include/microhttpd.h include/

# library NAME 'PUBLIC...' FILES...: one object that shows only its public names, since jansson's inner ones, for
# example, are drift's too.
library() {
    name=$1
    echo "$2" | tr ' ' '\n' >work/public
    shift 2
    "${tools}ld" -r -o "work/$name.o" --whole-archive "$@"
    "${tools}objcopy" --wildcard --keep-global-symbols=work/public "work/$name.o"
    "${tools}ar" rcs "lib/lib$name.a" "work/$name.o"
}

# shellcheck disable=SC2086 # The flags are words.
compile() {
    "${tools}gcc" $cflags -c "$@"
}

cd "$folder/work/microhttpd"
{
    sh "$fetched"/source/libmicrohttpd-*/configure --host="$(basename "${tools%-}")" CC="${tools}gcc" AR="${tools}ar" \
        RANLIB="${tools}ranlib" NM="${tools}nm" CFLAGS=-O0 CPPFLAGS= LDFLAGS= --disable-shared --disable-https \
        --disable-bauth --disable-dauth --disable-httpupgrade --disable-postprocessor --disable-curl --disable-doc \
        --disable-examples --disable-dependency-tracking &&
        MAKEFLAGS='' make -C src/microhttpd libmicrohttpd.la CFLAGS="$cflags"
} >log 2>&1 || { cat log >&2 && exit 1; }

cd "$folder/work/xlsxwriter"
compile -I"$folder/include" -DUSE_SYSTEM_MINIZIP -DUSE_NO_MD5 "$fetched"/source/libxlsxwriter-*/src/*.c \
    "$fetched"/source/libxlsxwriter-*/third_party/tmpfileplus/*.c

cd "$folder"
compile -o work/arc4random.o "$here/arc4random.c"
xlsxwriter='lxw_* workbook_* worksheet_* format_set_*'
library protobuf-c 'protobuf_c_*' "$built/libprotobuf-c.a"
library uv 'uv_*' "$built/libuv_a.a"
library sqlite3 'sqlite3_*' "$built/libsqlite3.a"
library jansson 'json_*' "$built/libjansson.a"
library inih 'ini_*' "$built/libinih.a"
library yaml 'yaml_*' "$built/libyaml.a"
library expat 'XML_*' "$built/libexpat.a" work/arc4random.o
library microhttpd 'MHD_*' work/microhttpd/src/microhttpd/.libs/libmicrohttpd.a
library xlsxwriter "$xlsxwriter" work/xlsxwriter/*.o "$built/libminizip.a"
library z 'crc32* deflate* inflate* get_crc_table' "$built/libz.a"
cp "$built/libnettle.a" lib/ # All its names have a prefix, and drift uses few.
echo "{ MHD_* $xlsxwriter }" | sed 's/\*/*;/g; s/$/;/' >looked-up
rm -r work

# Debian's file for each package gives the licences, and refers to the long ones in common-licenses.
for package in "$debian"/*.deb; do
    name=$(dpkg-deb -f "$package" Package)
    cp "$debian/usr/share/doc/$name/copyright" "licences/${name%-dev}.txt"
    # shellcheck disable=SC2016 # These are dpkg's variables.
    dpkg-deb -W --showformat '${source:Package} ${source:Version}\n' "$package"
done >versions
for source in "$fetched"/source/*/debian; do
    name=$(dpkg-parsechangelog -l "$source/changelog" -S Source)
    cp "$source/copyright" "licences/$name.txt"
    echo "$name $(dpkg-parsechangelog -l "$source/changelog" -S Version)"
done >>versions
mkdir licences/common-licenses
cp /usr/share/common-licenses/* licences/common-licenses/
cat "$here/licences.txt" versions >licences/README
rm versions
