#!/bin/sh
# Makes a package of what `make install` has put in <folder>/debian/drift, the layout that dpkg's tools expect.
set -eu
stage=$1 version=$2 maintainer=$3 output=$4
umask 022

install -D -m 644 -t "$stage/etc/drift" conf/driftd.conf
mv "$stage/usr/share/doc/drift/LICENSE" "$stage/usr/share/doc/drift/copyright"
strip "$stage"/usr/bin/*
gzip -9n "$stage"/usr/share/man/*/*
install -d "$stage/DEBIAN"
for script in postinst prerm postrm; do
    install -m 755 "mk/debian/$script.sh" "$stage/DEBIAN/$script"
done
echo /etc/drift/driftd.conf >"$stage/DEBIAN/conffiles"
sed "s|@MAINTAINER@|$maintainer|" mk/debian/control >"$stage/../control"
printf 'drift (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' \
    "$version" "$version" "$maintainer" "$(date -R -r "$output/driftd")" >"$stage/../changelog"

cd "$stage/../.."
cp "$output/loaded-libraries" debian/drift/
dpkg-shlibdeps --warnings=1 debian/drift/usr/bin/* debian/drift/loaded-libraries
rm debian/drift/loaded-libraries
dpkg-gencontrol -Pdebian/drift
(cd debian/drift && find usr lib -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)
dpkg-deb --root-owner-group -Zgzip --build debian/drift "$output"
