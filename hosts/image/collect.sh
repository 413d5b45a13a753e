#!/bin/sh
# Runs inside the new Debian tree. It gathers in /var/tmp/torpor what the host takes out of the tree:
# the kernel's package, and Node with all that it loads, for the supervisor's own disk.
set -eu

mkdir -p /var/tmp/torpor/runtime
cd /var/tmp/torpor

kernel=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
apt-get download "$kernel"
mv ./*.deb kernel.deb

programs="/usr/bin/node $(ldd /usr/bin/node | grep -o '/[^ ]*')"
# Debian's Node keeps a few of its built-in modules in files, whose paths are compiled into it.
scripts=$(echo "$programs" | xargs grep -aoh '/usr/share/nodejs/[A-Za-z0-9_./-]*\.js' | sort -u)
echo "$programs $scripts" | xargs cp --dereference --parents -t runtime

# The whole machine is the agent's, so pip needs no virtual environment.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >/etc/pip.conf

# Nothing of the machine that built the image stays in it.
rm -f /etc/resolv.conf /etc/hostname
echo torpor >/etc/hostname
# The gateway's forwarder. See hosts/drivers/network/addresses.ts.
echo 'nameserver 192.0.0.131' >/etc/resolv.conf
printf '127.0.0.1 localhost torpor\n::1 localhost\n' >/etc/hosts
