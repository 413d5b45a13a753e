/*
 * Sizes the file systems that live in memory. Killing a process frees none of their pages, so together they
 * must stay well below the memory limit, or no later command could run.
 */
#include "../init.h"
#include <sys/mount.h>
#include <sys/vfs.h>

#define RUN_FOLDER "/run/torpor"
#define PAGES_PER_MIB 256
/* An empty file takes about 1 KiB of the kernel's memory, so their number has a limit too. */
#define PAGES_PER_FILE 4
#define MIN_FILES 1024
/* This much more fits in /run/torpor while PID 1 writes to it. */
#define OWN_PAGES (16 * PAGES_PER_MIB)
/* The secrets and the agent's log must fit in the smallest VM. */
#define MIN_RUN_FOLDER_PAGES (4 * PAGES_PER_MIB)

static unsigned long run_folder_pages;

static unsigned long larger(unsigned long one, unsigned long other) { return one > other ? one : other; }

/* The kernel refuses a size below what is in use. Root may have changed the mount, so a failure is no error.
 */
static void set_size(const char *path, unsigned long pages, unsigned long spare_pages) {
  struct statfs now;
  char options[96];
  if (statfs(path, &now) < 0)
    return;
  unsigned long files = larger(larger(pages / PAGES_PER_FILE, MIN_FILES), now.f_files - now.f_ffree);
  snprintf(options, sizeof options, "nr_blocks=%lu,nr_inodes=%lu",
           larger(pages, now.f_blocks - now.f_bfree) + spare_pages, files + spare_pages / PAGES_PER_FILE);
  mount(NULL, path, NULL, MS_REMOUNT, options);
}

void size_memory_files(int memory_mib) {
  unsigned long limit_pages = (unsigned long)memory_mib * PAGES_PER_MIB;
  run_folder_pages = larger(limit_pages / 32, MIN_RUN_FOLDER_PAGES);
  set_size("/dev/shm", limit_pages / 2, 0);
  set_size("/run", limit_pages / 8, 0);
  set_size("/dev", limit_pages / 64, 0);
  set_size(RUN_FOLDER, run_folder_pages, 0);
  /* System V shared memory outlives its processes too. */
  int fd = open(SYSTEM "/proc/sys/kernel/shmall", O_WRONLY | O_CLOEXEC);
  dprintf(fd, "%lu", limit_pages / 2);
  close(fd);
}

/* A VM must wake even if its programs have filled /run/torpor. */
int widen_run_folder(bool is_wide) {
  set_size(RUN_FOLDER, run_folder_pages, is_wide ? OWN_PAGES : 0);
  return 0;
}
