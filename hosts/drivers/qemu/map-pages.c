/*
 * This library is preloaded into QEMU, which can map only one file as a guest's memory. When QEMU maps the
 * template's file, the library maps the snapshot's pages over it, also privately. So those pages are not
 * copied, and all forks share them. See memory.ts. It also keeps a booting guest's memory in small pages.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static void map_saved(char *memory, size_t size, int protection, int flags) {
  FILE *extents = fopen("memory.extents", "re");
  int saved = open("memory.saved", O_RDONLY | O_CLOEXEC);
  if (!extents || saved < 0)
    abort();
  for (uint64_t extent[2]; fread(extent, sizeof extent, 1, extents) == 1;)
    if (extent[0] + extent[1] > size || map(memory + extent[0], extent[1], protection, flags | MAP_FIXED,
                                            saved, (off64_t)extent[0]) == MAP_FAILED) {
      perror("map the snapshot's pages");
      abort();
    }
  fclose(extents);
  close(saved);
  /* The new name tells the driver that it need not copy these pages. */
  if (rename("memory.extents", "memory.mapped") < 0)
    abort();
}

void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
  void *memory = map(address, size, protection, flags, fd, offset);
  if (memory == MAP_FAILED || fd < 0 || !(protection & PROT_WRITE) || !is_memory(fd, size))
    return memory;
  if (flags & MAP_SHARED)
    booting = memory;
  else
    map_saved(memory, size, protection, flags);
  return memory;
}

/* In a file's huge page, ext4 goes over all 512 blocks at the first write to each, which slows a boot. */
int madvise(void *address, size_t size, int advice) {
  if (address == booting && advice == MADV_HUGEPAGE)
    return 0;
  return (int)syscall(SYS_madvise, address, size, advice);
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));
