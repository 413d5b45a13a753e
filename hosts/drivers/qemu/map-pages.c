/*
 * This library is preloaded into QEMU, which can map only one file as a guest's memory: the template's. Once
 * the worker knows which snapshot this QEMU is to run, the library maps that snapshot's pages over the
 * template's, also privately. So those pages are not copied, and all forks share them. On request it has the
 * kernel track writes to that memory. See mapper.ts. It also keeps a booting guest's memory in small pages.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define WORKER_FD 3
#define PAGE_BYTES 4096
/* A larger run of pages is bulk data, which a wake seldom reads. */
#define MAX_PREFETCHED_RUN_BYTES (256 << 10)
#define MAX_PREFETCHED_BYTES (8 << 20)
/* The headers of Linux before 6.7 lack this feature. */
#define FEATURE_WP_ASYNC (1 << 15)

/* An entry of the file memory.moves. The number names the file memory.saved-<layer>. */
struct move {
  uint64_t layer, from, to, bytes;
};

/* The template's private mapping. */
static struct {
  char *memory;
  size_t size;
  int protection, flags;
} template;

/* The memory of a guest that boots, which is written through to its file. */
static void *booting = MAP_FAILED;
static int listener;

static void *map(void *address, size_t size, int protection, int flags, int fd, off64_t offset) {
  return (void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
}

static int is_memory(int fd, size_t size) {
  struct stat mapped, memory;
  return fstat(fd, &mapped) == 0 && stat("memory.base", &memory) == 0 && mapped.st_dev == memory.st_dev &&
         mapped.st_ino == memory.st_ino && (size_t)memory.st_size == size;
}

/* Maps what memory.moves lists, and removes the links that it names. Returns the open list, if there is one.
 */
static FILE *map_moves(void) {
  FILE *moves = fopen("memory.moves", "re");
  if (!moves && errno == ENOENT)
    return NULL;
  if (!moves || unlink("memory.moves") < 0)
    abort();
  int saved = -1;
  for (struct move move, last = {.layer = UINT64_MAX}; fread(&move, sizeof move, 1, moves) == 1;
       last = move) {
    if (move.layer != last.layer) {
      char name[48];
      snprintf(name, sizeof name, "memory.saved-%lu", move.layer);
      close(saved);
      saved = open(name, O_RDONLY | O_CLOEXEC);
      unlink(name);
    }
    if (move.to + move.bytes > template.size ||
        map(template.memory + move.to, move.bytes, template.protection, template.flags | MAP_FIXED, saved,
            (off64_t)move.from) == MAP_FAILED) {
      perror("map the snapshot's pages");
      abort();
    }
  }
  close(saved);
  return moves;
}

/*
 * The pages that a guest wrote in its last runs are listed first, and are those that it will touch first.
 * Those that the host has in memory already get their page table entries now. Nothing is read from the disk.
 */
static void prefetch(FILE *moves) {
  unsigned char resident[MAX_PREFETCHED_RUN_BYTES / PAGE_BYTES];
  struct move move;
  rewind(moves);
  for (uint64_t bytes = 0; bytes < MAX_PREFETCHED_BYTES && fread(&move, sizeof move, 1, moves) == 1;) {
    if (move.bytes > MAX_PREFETCHED_RUN_BYTES)
      continue;
    bytes += move.bytes;
    bool is_resident = mincore(template.memory + move.to, move.bytes, resident) == 0;
    for (uint64_t page = 0; page < move.bytes / PAGE_BYTES; page++)
      is_resident = is_resident && (resident[page] & 1);
    if (is_resident)
      syscall(SYS_madvise, template.memory + move.to, move.bytes, MADV_POPULATE_READ);
  }
}

/*
 * In this mode the kernel resolves each write fault by itself, so nobody reads the descriptor. The worker
 * lists and protects the pages through /proc. Tracking starts only on request, as it makes the first read of
 * a page slower.
 */
static bool track_writes(void) {
  static bool is_tracking;
  if (is_tracking)
    return true;
  int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_WP_ASYNC};
  struct uffdio_register range = {{(uintptr_t) template.memory, template.size}, UFFDIO_REGISTER_MODE_WP, 0};
  is_tracking = ioctl(fd, UFFDIO_API, &api) == 0 && ioctl(fd, UFFDIO_REGISTER, &range) == 0;
  if (!is_tracking)
    close(fd);
  return is_tracking;
}

/* Each connection has one request and one answer, of one byte each. Any other request only shows that none is
 * under way. */
static void serve(int worker) {
  char request = 0, answer = 'y';
  if (read(worker, &request, 1) == 1 && request == 't')
    answer = track_writes() ? 'y' : 'n';
  FILE *moves = request == 'm' ? map_moves() : NULL;
  if (moves)
    fclose(moves);
  send(worker, &answer, 1, MSG_NOSIGNAL);
  close(worker);
}

static void *run_mapper(void *unused) {
  char byte;
  /* A QEMU that has no snapshot yet ends with its worker. */
  if (read(WORKER_FD, &byte, 1) != 1)
    _exit(1);
  FILE *moves = map_moves();
  if (write(WORKER_FD, &byte, 1) != 1)
    _exit(1);
  if (moves) {
    prefetch(moves);
    fclose(moves);
  }
  for (int worker; (worker = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno == EINTR;)
    if (worker >= 0)
      serve(worker);
  return unused;
}

/* The thread must take none of QEMU's signals. */
static void start_mapper(void) {
  struct sockaddr_un address = {AF_UNIX, "mapper.sock"};
  listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, 4) < 0) {
    perror("listen on mapper.sock");
    abort();
  }
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (pthread_create(&thread, NULL, run_mapper, NULL) != 0)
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
