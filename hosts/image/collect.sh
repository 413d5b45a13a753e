#!/bin/sh
# Runs inside the new Debian tree. It gathers in /var/tmp/torpor what the host takes out of the tree:
# the kernel's package, and for the supervisor's own disk BusyBox and Node with all that it loads.
set -eu

mkdir -p /var/tmp/torpor/runtime
cd /var/tmp/torpor

kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
apt-get download "$kernel"
mv ./*.deb kernel.deb

apt-get download busybox-static
dpkg-deb --extract busybox-static_*.deb busybox
install -D "$(find busybox -type f -name busybox -perm -u+x)" runtime/torpor/bin/busybox

programs="/usr/bin/node $(ldd /usr/bin/node | grep -o '/[^ ]*')"
# Debian's Node keeps a few of its built-in modules in files, whose paths are compiled into it.
scripts=$(echo "$programs" | xargs grep -aoh '/usr/share/nodejs/[A-Za-z0-9_./-]*\.js' | sort -u)
echo "$programs $scripts" | xargs cp --dereference --parents -t runtime
