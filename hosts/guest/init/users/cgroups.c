/*
 * Each command has a cgroup under `work`, which is frozen and limited as a whole. Making a cgroup
 * is slow, so they are used again.
 */
#include "internal.h"
#include <signal.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define ROOT "/sys/fs/cgroup"
#define CONTROLLERS "+memory +pids +cpu"
/* Above this many released cgroups, the empty ones are removed. */
#define MAX_SPARE 16
/* How many released cgroups one call looks at, since many may hold daemons. */
#define MAX_LOOKS 4
/* A command may have this many processes and threads for each MiB of the VM's memory. */
#define TASKS_PER_MIB 8
/* The kernel has 32,768 process ids. One command cannot take them all, and PID 1 always has some left. */
#define MAX_COMMAND_TASKS 16384
#define MAX_WORK_TASKS "30000"

struct cgroup {
  int number, procs, events, memory_events;
  bool is_tool, is_broken;
  long long oom_kills;
  TAILQ_ENTRY(cgroup) in_pool;
  LIST_ENTRY(cgroup) in_all;
};

static struct pool {
  TAILQ_HEAD(, cgroup) released;
  int size;
} pools[2];
static LIST_HEAD(, cgroup) all;
static int limit_mib;

static const char *path_of(const struct cgroup *cgroup, const char *file) {
  static char path[96];
  snprintf(path, sizeof path, ROOT "/%s/%d/%s", cgroup->is_tool ? "tools" : "work", cgroup->number, file);
  return path;
}

/* Root in the guest can remove a cgroup, so a failure here must not end PID 1. */
static void set(const struct cgroup *cgroup, const char *file, long long value) {
  int fd = open(path_of(cgroup, file), O_WRONLY | O_CLOEXEC);
  if (fd < 0)
    return;
  dprintf(fd, "%lld", value);
  close(fd);
}

long long read_counter(int fd, const char *key) {
  char text[256] = "";
  const char *found = pread(fd, text, sizeof text - 1, 0) > 0 ? strstr(text, key) : NULL;
  return found ? atoll(found + strlen(key)) : -1;
}

/* `work` enforces the memory limit. It is repeated here because runtimes read only their own cgroup's. */
static void apply_limit(const struct cgroup *cgroup) {
  if (cgroup->is_tool || limit_mib == 0)
    return;
  long long tasks = (long long)limit_mib * TASKS_PER_MIB;
  set(cgroup, "memory.max", (long long)limit_mib << 20);
  set(cgroup, "pids.max", tasks < MAX_COMMAND_TASKS ? tasks : MAX_COMMAND_TASKS);
}

static void destroy(struct cgroup *cgroup) {
  int saved = errno;
  close(cgroup->procs);
  close(cgroup->events);
  close(cgroup->memory_events);
  rmdir(path_of(cgroup, ""));
  LIST_REMOVE(cgroup, in_all);
  free(cgroup);
  errno = saved;
}

static struct cgroup *create(bool is_tool) {
  static int count;
  struct cgroup *cgroup = resize(NULL, sizeof *cgroup);
  *cgroup =
      (struct cgroup){.number = ++count, .is_tool = is_tool, .procs = -1, .events = -1, .memory_events = -1};
  LIST_INSERT_HEAD(&all, cgroup, in_all);
  if (mkdir(path_of(cgroup, ""), 0755) < 0 ||
      (cgroup->procs = open(path_of(cgroup, "cgroup.procs"), O_WRONLY | O_CLOEXEC)) < 0 ||
      (cgroup->events = open(path_of(cgroup, "cgroup.events"), O_RDONLY | O_CLOEXEC)) < 0 ||
      (cgroup->memory_events = open(path_of(cgroup, "memory.events"), O_RDONLY | O_CLOEXEC)) < 0) {
    destroy(cgroup);
    return NULL;
  }
  apply_limit(cgroup);
  return cgroup;
}

/* Takes an empty cgroup out of the pool. Those that still have processes go to its back. */
static struct cgroup *take_empty(struct pool *pool) {
  for (int looks = pool->size < MAX_LOOKS ? pool->size : MAX_LOOKS; looks > 0; looks--) {
    struct cgroup *cgroup = TAILQ_FIRST(&pool->released);
    long long populated = read_counter(cgroup->events, "populated ");
    TAILQ_REMOVE(&pool->released, cgroup, in_pool);
    if (populated > 0) {
      TAILQ_INSERT_TAIL(&pool->released, cgroup, in_pool);
      continue;
    }
    pool->size--;
    if (populated == 0 && !cgroup->is_broken)
      return cgroup;
    destroy(cgroup);
  }
  return NULL;
}

void set_up_cgroups(void) {
  TAILQ_INIT(&pools[0].released);
  TAILQ_INIT(&pools[1].released);
  /* With the CPU controller, a command with a thousand busy processes gets no more time than the agent. */
  write_file(ROOT "/cgroup.subtree_control", CONTROLLERS);
  must(mkdir(WORK, 0755), "make a cgroup");
  must(mkdir(ROOT "/tools", 0755), "make a cgroup");
  write_file(WORK "/cgroup.subtree_control", CONTROLLERS);
  write_file(ROOT "/tools/cgroup.subtree_control", "+memory");
  write_file(WORK "/pids.max", MAX_WORK_TASKS);
  /* The default follows the memory at boot, and the user's processes could use it up. */
  write_file(SYSTEM_PROC "/sys/kernel/threads-max", "65536");
  /* Every process that needs memory would wait while the kernel logged them all. */
  write_file(SYSTEM_PROC "/sys/vm/oom_dump_tasks", "0");
}

void limit_cgroups(int memory_mib) {
  struct cgroup *cgroup;
  limit_mib = memory_mib;
  LIST_FOREACH(cgroup, &all, in_all) { apply_limit(cgroup); }
}

int cgroup_number(const struct cgroup *cgroup) { return cgroup->number; }

struct cgroup *take_cgroup(bool is_tool) {
  struct cgroup *cgroup = take_empty(&pools[is_tool]);
  if (!cgroup)
    return create(is_tool);
  cgroup->oom_kills = read_counter(cgroup->memory_events, "oom_kill ");
  fremovexattr(cgroup->procs, KILLED_BY_GUARD);
  return cgroup;
}

/*
 * Both sides move the child, so that neither goes on before it is inside. CLONE_INTO_CGROUP would be one
 * call, but some kernels kill such a child if its cgroup was ever killed before.
 */
pid_t fork_into(struct cgroup *cgroup) {
  pid_t pid = fork_as_user();
  if (pid < 0)
    return -1;
  char text[16];
  if (write(cgroup->procs, text, (size_t)snprintf(text, sizeof text, "%d", pid)) > 0)
    return pid;
  if (pid == 0)
    _exit(126);
  cgroup->is_broken = true;
  kill(pid, SIGKILL);
  errno = EAGAIN;
  return -1;
}

void kill_cgroup(struct cgroup *cgroup) { set(cgroup, "cgroup.kill", 1); }

bool was_oom_killed(struct cgroup *cgroup) {
  return read_counter(cgroup->memory_events, "oom_kill ") > cgroup->oom_kills ||
         fgetxattr(cgroup->procs, KILLED_BY_GUARD, NULL, 0) > 0;
}

void release_cgroup(struct cgroup *cgroup) {
  struct pool *pool = &pools[cgroup->is_tool];
  TAILQ_INSERT_TAIL(&pool->released, cgroup, in_pool);
  pool->size++;
  for (struct cgroup *spare; pool->size > MAX_SPARE && (spare = take_empty(pool));)
    destroy(spare);
}
