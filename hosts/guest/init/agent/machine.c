/* The resume handshake and the freeze. All of the user's processes live under one cgroup, so that they
 * freeze together and share one memory limit. */
#include "../init.h"
#include "../users/internal.h"
#include "agent.h"
#include <linux/random.h>
#include <sys/ioctl.h>
#include <time.h>

#define ENTROPY_BYTES 32
#define FREEZE_LOOKS 2000
#define FREEZE_LOOK_US 1000

static int freezer, work_events, random_device;
/* It is looked at before a snapshot, to spare most wakes the search. */
static bool may_be_connected = true;
static struct {
  long long asleep_ms;
  bool is_disconnected;
} restore;

void start_machine(void) {
  freezer = must(open(WORK "/cgroup.freeze", O_WRONLY | O_CLOEXEC), "cgroup.freeze");
  work_events = must(open(WORK "/cgroup.events", O_RDONLY | O_CLOEXEC), "cgroup.events");
  random_device = must(open("/dev/urandom", O_WRONLY | O_CLOEXEC), "/dev/urandom");
  start_run_folder();
  start_disk_watch();
  set_output_file(RUN_FOLDER "/agent.log");
  listen_for_agent(RUN_FOLDER "/api.sock");
}

static long long wall_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void set_clock(long long time_ms) {
  if (clock_settime(CLOCK_REALTIME, &(struct timespec){time_ms / 1000, time_ms % 1000 * 1000000}) < 0)
    note_failure("set its clock");
}

/* Uses ioctls, because a write to /dev/urandom would mix the bytes in but not reseed at once. */
static void reseed(const struct field *entropy) {
  struct {
    int bits, size;
    char data[ENTROPY_BYTES];
  } pool = {ENTROPY_BYTES * 8, ENTROPY_BYTES, {0}};
  errno = EINVAL;
  if (entropy && entropy->size == ENTROPY_BYTES) {
    memcpy(pool.data, entropy->value, ENTROPY_BYTES);
    if (ioctl(random_device, RNDADDENTROPY, &pool) == 0 && ioctl(random_device, RNDRESEEDCRNG) == 0)
      return;
  }
  note_failure("reseed its random numbers");
}

static void announce(long long time_ms, const struct fields *fields) {
  long long asleep_ms = time_ms - wall_ms();
  set_clock(time_ms);
  reseed(find_field(fields, "input"));
  int dropped = may_be_connected ? scan_connections(1) : 0;
  if (dropped < 0)
    note_failure("end its connections");
  write_generation(fields);
  reset_disk_writes();
  restore.asleep_ms = asleep_ms > 0 ? asleep_ms : 0;
  restore.is_disconnected = dropped > 0;
  add_event(RESTORED, restore.is_disconnected, restore.asleep_ms, NULL, 0);
}

/* A task that is still in a long system call freezes before it returns to its own code. */
static void freeze(void) {
  if (pwrite(freezer, "1", 1, 0) < 0)
    note_failure("freeze the agent");
  int looks = 0;
  while (read_counter(work_events, "frozen ") == 0 && ++looks < FREEZE_LOOKS)
    usleep(FREEZE_LOOK_US);
  sync_disk();
  discard_free_blocks();
  note_disk_synced();
  drain_process();
  if (looks < FREEZE_LOOKS)
    renew_generation_file();
  may_be_connected = looks == FREEZE_LOOKS || scan_connections(0) != 0;
}

static void write_work(const char *path, const char *text, const char *what) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd < 0 || write_all(fd, text, strlen(text)) < 0)
    note_failure(what);
  close(fd);
}

static void limit_memory(int memory_mib) {
  static int limit_mib;
  if (memory_mib == limit_mib)
    return;
  char text[24];
  snprintf(text, sizeof text, "%dM", limit_mib = memory_mib);
  write_work(WORK "/memory.max", text, "limit its memory");
  limit_cgroups(memory_mib);
  size_memory_files(memory_mib);
}

static void describe(void) {
  char text[8192];
  int fd = open(SYSTEM_PROC "/cpuinfo", O_RDONLY | O_CLOEXEC);
  ssize_t size = read(fd, text, sizeof text);
  close(fd);
  add_event(CPUINFO, 0, 0, text, size > 0 ? (size_t)size : 0);
}

static void order_with_fields(const struct agent_order *order) {
  struct fields *fields = parse_fields(order->bytes, order->size);
  errno = EINVAL;
  if (!fields)
    note_failure("read an order");
  else if (order->kind == ANNOUNCE)
    announce(order->value, fields);
  else
    write_secrets(fields);
  free(fields);
}

void order_machine(const struct agent_order *order) {
  switch (order->kind) {
  case LAUNCH ... AWAIT_BLOCKED:
    order_process(order);
    break;
  case ANNOUNCE:
  case SECRETS:
    order_with_fields(order);
    break;
  case SET_ROUTE:
    if (set_route((int)order->value) < 0)
      note_failure("change its route");
    break;
  case KILL_ALL:
    write_work(WORK "/cgroup.kill", "1", "kill its processes");
    break;
  case ADVANCE_CLOCK:
    /* The clock stands still during a pause. It is not turned back, as the host's time is old by now. */
    if (order->value > wall_ms())
      set_clock(order->value);
    break;
  case LIMIT_MEMORY:
    limit_memory((int)order->value);
    break;
  case THAW:
    may_be_connected = true;
    share_generation_file();
    if (order->value && pwrite(freezer, "0", 1, 0) < 0)
      note_failure("thaw the agent");
    break;
  case FREEZE:
    freeze();
    break;
  case DESCRIBE:
    describe();
    break;
  default:
    break;
  }
}

void recall_machine(void) {
  add_event(RESTORED, restore.is_disconnected, restore.asleep_ms, NULL, 0);
  recall_process();
  recall_disk_writes();
}

void report_machine(void) {
  report_process();
  report_blocked();
  report_disk_writes();
}
