/* Picks the program's role (see init.h). As PID 1, it boots the guest and serves the streams. */
#include "agent/agent.h"
#include "init.h"
#include "streams/streams.h"
#include "users/internal.h"
#include <glob.h>
#include <linux/sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The files are numbered in the order that they must be loaded. */
static void load_modules(void) {
  glob_t found;
  if (glob("/modules/*.ko", 0, NULL, &found) != 0)
    fail("/modules");
  for (size_t i = 0; i < found.gl_pathc; i++) {
    int fd = must(open(found.gl_pathv[i], O_RDONLY), found.gl_pathv[i]);
    must((int)syscall(SYS_finit_module, fd, "", 0), found.gl_pathv[i]);
    close(fd);
  }
}

/* With a short slice, PID 1 passes a reply on at once, and not only when the agent has gone idle. Its share
 * of the CPU stays the same, and its children do not inherit the setting. */
static void shorten_slice(void) {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    uint32_t nice, priority;
    uint64_t slice_ns, deadline, period;
  } attributes = {.size = sizeof attributes, .flags = SCHED_FLAG_RESET_ON_FORK, .slice_ns = 100000};
  must((int)syscall(SYS_sched_setattr, 0, &attributes, 0), "sched_setattr");
}

static void child_ended(pid_t pid, int status) {
  note_agent_end(pid, status);
  note_child_end(pid, status);
}

static _Noreturn void boot(void) {
  mount_devices();
  int console = open("/dev/console", O_RDWR);
  if (console < 0)
    console = must(open("/dev/null", O_RDWR), "/dev/null");
  for (int fd = 0; fd < 3; fd++)
    dup2(console, fd);

  load_modules();
  mount_disks();
  prepare_root();
  start_network();
  start_identity();
  must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 65536}), "setrlimit");
  write_file("/proc/self/oom_score_adj", "-1000");
  shorten_slice();
  set_up_cgroups();

  block_child_signals();
  start_meminfo();
  start_role("guard", 0);
  start_role("pipes", open_stall_alarm());
  start_namespace();
  struct channel_setup setup = {.started = start_machine, .child_ended = child_ended};
  open_channel(&setup);
  serve_streams(&setup);
}

/* Runs the best shell that the image has. */
static _Noreturn void run_shell(char **argv) {
  argv[0] = "bash";
  execv("/bin/bash", argv);
  argv[0] = "sh";
  execv("/bin/sh", argv);
  execv(SYSTEM "/torpor/bin/busybox", argv);
  fail("start a shell");
}

int main(int argc, char **argv) {
  if (strcmp(basename(argv[0]), "torpor-each") == 0)
    return run_for_each_message(argv + 1);
  if (strcmp(basename(argv[0]), "torpor-http") == 0)
    return post_each_message(argc - 1, argv + 1);
  if (strcmp(basename(argv[0]), "torpor-sh") == 0)
    run_shell(argv);
  if (strcmp(basename(argv[0]), "torpor-files") == 0)
    return work_on_files(argc - 1, argv + 1);
  if (argc == 2 && strcmp(argv[1], "reap") == 0)
    reap_orphans();
  if (argc == 2 && strcmp(argv[1], "meminfo") == 0)
    serve_meminfo();
  if (argc == 2 && strcmp(argv[1], "guard") == 0)
    guard_memory();
  if (argc == 2 && strcmp(argv[1], "pipes") == 0)
    guard_pipes();
  if (argc == 2 && strcmp(argv[1], "tsc") == 0)
    return print_counter_rate();
  if (getpid() == 1)
    boot();
  fprintf(stderr, "usage: init tsc\n");
  return 2;
}
