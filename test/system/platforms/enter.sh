#!/bin/sh
# enter.sh ROOT USER SCRIPT
# Runs a script in a root file system, as one of its users. It must start as root, in new mount and PID namespaces.
# It pivots the root, because the kernel refuses user namespaces to a process in a chroot.
set -eu
root=$1 user=$2 script=$3

mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount --rbind /sys "$root/sys"
mount -t tmpfs -o mode=755 dev "$root/dev"
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/stdin /dev/stdout /dev/stderr "$root/dev"
mkdir "$root/dev/net" "$root/dev/pts"
mkdir -m 1777 "$root/dev/shm"
mknod -m 666 "$root/dev/net/tun" c 10 200
mount -t devpts -o ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"

cd "$root"
pivot_root . mnt
umount --lazy /mnt
[ ! -x /etc/rc.local ] || /etc/rc.local
# This shell stays, as the first process, to reap orphans.
runuser --login "$user" --whitelist-environment=NODE_EXTRA_CA_CERTS,http_proxy,https_proxy,no_proxy --command "$script"
exit
