#!/bin/sh
# Runs inside the new Debian tree. It gathers in /var/tmp/torpor what the host takes out of the tree:
# the kernel's package, and Node with all that it loads, for the supervisor's own disk.
set -eu

mkdir -p /var/tmp/torpor/runtime
cd /var/tmp/torpor

kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
apt-get download "$kernel"
mv ./*.deb kernel.deb

ldd /usr/bin/node | grep -o '/[^ ]*' | xargs cp --dereference --parents -t runtime /usr/bin/node
cp --recursive --dereference --parents -t runtime /usr/share/nodejs

# Nothing of the machine that built the image stays in it.
rm -f /etc/resolv.conf /etc/hostname
echo torpor >/etc/hostname
: >/etc/resolv.conf
printf '127.0.0.1 localhost torpor\n::1 localhost\n' >/etc/hosts
