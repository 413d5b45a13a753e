/*
 * This library is preloaded into QEMU, which can map only one file as a guest's memory: the template's. Once
 * the worker knows which snapshot this QEMU is to run, the library maps that snapshot's pages over the
 * template's, also privately. So those pages are not copied, and all forks share them. See memory.ts and
 * saved-pages.ts. It also keeps a booting guest's memory in small pages.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORKER_FD 3
/* A larger run of pages is bulk data, which a wake seldom reads. */
#define MAX_PREFETCHED_EXTENT_BYTES (1 << 20)
#define MAX_PREFETCHED_BYTES (32 << 20)

/* The template's private mapping. */
static struct {
  char *memory;
  size_t size;
  int protection, flags;
} template;

/* The memory of a guest that boots, which is written through to its file. */
static void *booting = MAP_FAILED;

static void *map(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
  return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
}

static int is_memory(int fd, size_t size) {
  struct stat mapped, memory;
  return fstat(fd, &mapped) == 0 && stat("memory.base", &memory) == 0 && mapped.st_dev == memory.st_dev &&
         mapped.st_ino == memory.st_ino && (size_t)memory.st_size == size;
}

static void map_saved(void) {
  FILE *extents = fopen("memory.extents", "re");
  if (!extents && errno == ENOENT)
    return;
  if (!extents)
    abort();
  int saved = open("memory.saved", O_RDONLY | O_CLOEXEC);
  for (uint64_t extent[2]; fread(extent, sizeof extent, 1, extents) == 1;)
    if (extent[0] + extent[1] > template.size ||
        map(template.memory + extent[0], extent[1], template.protection, template.flags | MAP_FIXED, saved,
            (off64_t)extent[0]) == MAP_FAILED) {
      perror("map the snapshot's pages");
      abort();
    }
  fclose(extents);
  close(saved);
  /* The new name tells a later capture which pages come from the snapshot's file. */
  if (rename("memory.extents", "memory.mapped") < 0)
    abort();
}

/* The pages that a guest wrote in its last runs are those that it will touch first. */
static void prefetch_saved(void) {
  FILE *extents = fopen("memory.mapped", "re");
  if (!extents)
    return;
  for (uint64_t extent[2], bytes = 0; fread(extent, sizeof extent, 1, extents) == 1;)
    if (extent[1] <= MAX_PREFETCHED_EXTENT_BYTES && (bytes += extent[1]) <= MAX_PREFETCHED_BYTES)
      syscall(SYS_madvise, template.memory + extent[0], extent[1], MADV_POPULATE_READ);
  fclose(extents);
}

/* A QEMU that has no snapshot yet ends with its worker. */
static void *await_snapshot(void *unused) {
  char byte;
  if (read(WORKER_FD, &byte, 1) != 1)
    _exit(1);
  map_saved();
  if (write(WORKER_FD, &byte, 1) != 1)
    _exit(1);
  prefetch_saved();
  return unused;
}

/* The thread must take none of QEMU's signals. */
static void start_mapper(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_create(&thread, NULL, await_snapshot, NULL) != 0)
    abort();
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
  void *memory = map(address, size, protection, flags, fd, offset);
  if (memory == MAP_FAILED || fd < 0 || !(protection & PROT_WRITE) || !is_memory(fd, size))
    return memory;
  if (flags & MAP_SHARED) {
    booting = memory;
  } else {
    template = (typeof(template)){memory, size, protection, flags};
    start_mapper();
  }
  return memory;
}

/* In a file's huge page, ext4 goes over all 512 blocks at the first write to each, which slows a boot. */
int madvise(void *address, size_t size, int advice) {
  if (address == booting && advice == MADV_HUGEPAGE)
    return 0;
  return (int)syscall(SYS_madvise, address, size, advice);
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));
