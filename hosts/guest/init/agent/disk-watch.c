/* Notices that any process has written to the disk, so that the host can checkpoint work of which it knows
 * nothing. */
#include "../users/internal.h"
#include "agent.h"

#define LOOK_EVERY_MS 500
#define COUNTER "\nnr_dirtied "

static void look(void *unused);

static struct timer next_look = {.fire = look};
static int counters, refresher;
static long long dirtied, writes, told_writes;

/* The kernel's count of the pages of files that were ever written. Those of a tmpfs are not among them. */
static long long read_dirtied(void) {
  char text[4096];
  ssize_t size = pread(counters, text, sizeof text - 1, 0);
  text[size > 0 ? size : 0] = '\0';
  const char *found = strstr(text, COUNTER);
  return found ? atoll(found + strlen(COUNTER)) : -1;
}

static void look(void *unused) {
  (void)unused;
  long long before = dirtied;
  dirtied = read_dirtied();
  writes += dirtied != before;
  set_timer(&next_look, LOOK_EVERY_MS);
}

void note_disk_synced(void) {
  /* Each CPU reports its counts late, unless it is asked. */
  (void)!pwrite(refresher, "1", 1, 0);
  dirtied = read_dirtied();
  set_timer(&next_look, LOOK_EVERY_MS);
}

void start_disk_watch(void) {
  counters = must(open(SYSTEM_PROC "/vmstat", O_RDONLY | O_CLOEXEC), "vmstat");
  refresher = must(open(SYSTEM_PROC "/sys/vm/stat_refresh", O_WRONLY | O_CLOEXEC), "stat_refresh");
  note_disk_synced();
}

void reset_disk_writes(void) { writes = 0; }

void recall_disk_writes(void) { told_writes = 0; }

void report_disk_writes(void) {
  if (writes != told_writes)
    add_event(DISK_WRITES, 0, writes, NULL, 0);
  told_writes = writes;
}
