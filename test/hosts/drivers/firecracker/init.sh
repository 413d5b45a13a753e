#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the emulated KVM host. It runs /job in the outer machine's own root, which it sees read-only.
set -eu
/bin/busybox --install -s /bin
mkdir -p /dev /outer
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do insmod "$module"; done
until [ -b /dev/vdb ]; do sleep 0.1; done

mkdir -p /lower /upper
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 outer /lower
# A jail cannot be entered from the initramfs or from a chroot, so the root is really switched.
mount -t tmpfs tmpfs /upper
mkdir /upper/changes /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/changes,workdir=/upper/work overlay /outer
cd /outer
mkdir -p torpor/ext4 torpor/xfs
cp /job /bin/busybox torpor/
mount /dev/vda -t ext4 torpor/ext4
mount /dev/vdb -t xfs torpor/xfs
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 -o favordynmods cgroup2 sys/fs/cgroup
mount -t tmpfs tmpfs run
mount --move /dev dev
ln -s /proc/self/fd dev/fd
ln -s /proc/self/fd/1 dev/stdout
chmod 666 dev/net/tun dev/kvm
ip link set lo up
rm -rf torpor/ext4/tmp
mkdir -m 1777 torpor/ext4/tmp

# shellcheck disable=SC2016
exec switch_root -c /dev/console /outer /torpor/busybox sh -c \
  '/bin/sh -e /torpor/job </dev/null; echo $? >/dev/ttyS1; sync; /torpor/busybox poweroff -f'
