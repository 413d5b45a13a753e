// The Debian or Ubuntu package that provides each program or file that a host needs. scripts/setup/apt.js loads this
// file as JavaScript before anything is built, so it must have no imports and no TypeScript syntax.

export const IMAGE_PACKAGES = {
  mmdebstrap: 'mmdebstrap',
  mke2fs: 'e2fsprogs',
  fakeroot: 'fakeroot',
  zstd: 'zstd',
  xz: 'xz-utils',
  gpg: 'gpg',
  '/usr/share/keyrings/debian-archive-keyring.gpg': 'debian-archive-keyring',
  ...(process.getuid?.() === 0 ? {} : { newuidmap: 'uidmap' }),
};

export const HOST_PACKAGES = {
  'qemu-system-x86_64': 'qemu-system-x86',
  gcc: 'gcc',
  '/usr/include/stdio.h': 'libc6-dev',
  cpio: 'cpio',
  setpriv: 'util-linux',
  ip: 'iproute2',
  nft: 'nftables',
  slirp4netns: 'slirp4netns',
};
