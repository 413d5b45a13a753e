#!/bin/sh
# Runs inside the new Debian tree. It gathers in /var/tmp/torpor what the host takes out of the tree:
# the kernel's package, and BusyBox for the system disk.
set -eu

mkdir -p /var/tmp/torpor/runtime
cd /var/tmp/torpor

kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
apt-get download "$kernel"
mv ./*.deb kernel.deb

apt-get download busybox-static
dpkg-deb --extract busybox-static_*.deb busybox
install -D "$(find busybox -type f -name busybox -perm -u+x)" runtime/torpor/bin/busybox
