/* Mounts the guest's disks and the kernel's file systems. */
#include "../init.h"
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* This is from <linux/fs.h>, which cannot be included together with <sys/mount.h>. */
struct trim_range {
  uint64_t start, bytes, min_bytes;
};
#define TRIM _IOWR('X', 121, struct trim_range)

static int writable_disk;

static void mount_at(const char *source, const char *target, const char *type, unsigned long flags,
                     const char *options) {
  if (mkdir(target, 0755) < 0 && errno != EEXIST && errno != EROFS)
    fail(target);
  must(mount(source, target, type, flags, options), target);
}

void mount_devices(void) { mount_at("devtmpfs", "/dev", "devtmpfs", 0, NULL); }

/* The image is never written, so all VMs share it. A VM's own disk has only what it changed. */
static void mount_root(void) {
  mount_at(await_device("/dev/vdb"), "/image", "ext4", MS_RDONLY | MS_NOATIME, NULL);
  /* A guest that has lost a write must not go on: the host recovers it from its last snapshot.
   * dioread_lock puts a file's data on the disk before its new name and size, so a crash leaves no zeros. */
  mount_at(await_device("/dev/vdc"), "/disk", "ext4", MS_NOATIME,
           "noinit_itable,errors=panic,data_err=abort,dioread_lock");
  writable_disk = must(open("/disk", O_RDONLY | O_CLOEXEC), "/disk");
  mount_at("overlay", "/root", "overlay", MS_NOATIME,
           "lowerdir=/image,upperdir=/disk/changes,workdir=/disk/work,redirect_dir=on,index=on");
  must(chdir("/root"), "chdir");
  mount_at("/dev", "dev", NULL, MS_MOVE, NULL);
  must(mount(".", "/", NULL, MS_MOVE, NULL), "move the root");
  must(chroot("."), "chroot");

  mount_at("proc", "/proc", "proc", 0, NULL);
  mount_at("sysfs", "/sys", "sysfs", 0, NULL);
  mount_at("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, "favordynmods");
  mount_at("devpts", "/dev/pts", "devpts", 0, "gid=5,mode=620,ptmxmode=666");
  mount_at("tmpfs", "/dev/shm", "tmpfs", 0, NULL);
  mount_at("tmpfs", "/run", "tmpfs", 0, "mode=755");
  mount_at("tmpfs", "/run/torpor", "tmpfs", 0, "mode=755");
  must(symlink("/proc/self/fd", "/dev/fd"), "/dev/fd");
  must(symlink("/proc/self/fd/0", "/dev/stdin"), "/dev/stdin");
  must(symlink("/proc/self/fd/1", "/dev/stdout"), "/dev/stdout");
  must(symlink("/proc/self/fd/2", "/dev/stderr"), "/dev/stderr");
}

/* The system disk has Torpor's programs, and views of the whole guest that no user's mount hides. */
static void mount_system(void) {
  mount_at(await_device("/dev/vda"), SYSTEM, "ext4", MS_RDONLY | MS_NOATIME, NULL);
  mount_at("/proc", SYSTEM "/proc", NULL, MS_BIND, NULL);
  mount_at("/sys", SYSTEM "/sys", NULL, MS_BIND | MS_REC, NULL);
}

void mount_disks(void) {
  mount_root();
  mount_system();
}

/* Flushes the disk, so that a VM can be booted from it without its memory. */
int sync_disk(void) {
  save_hosts();
  if (syncfs(writable_disk) < 0 && errno == EIO)
    fail("write to the disk");
  return 0;
}

/*
 * Tells the host which blocks are free, so that deleted files leave the snapshot. Call it after a sync. ext4
 * skips each group of blocks in which nothing was freed since the last call. An older Firecracker refuses it.
 */
void discard_free_blocks(void) { ioctl(writable_disk, TRIM, &(struct trim_range){.bytes = UINT64_MAX}); }
