/*
 * The user's processes have a PID namespace of their own, so their signals cannot reach PID 1.
 * A power-off or a reboot in there ends only the namespace, and PID 1 then makes another.
 */
#include "internal.h"
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/wait.h>

#define LIFELINE_FD 3

static pid_t reaper, last_reaper;
/* A pipe that the reaper holds open. It closes before the kernel kills the rest of the namespace. */
static int lifeline = -1;
static int shutdowns;
static enum shutdown cause;

/* The reaper is the namespace's init. The kernel reaps for a parent that ignores SIGCHLD. */
_Noreturn void reap_orphans(void) {
  signal(SIGCHLD, SIG_IGN);
  for (;;)
    pause();
}

static _Noreturn void become_reaper(int ready) {
  umount2("/proc", MNT_DETACH);
  if (mount("proc", "/proc", "proc", 0, NULL) < 0 ||
      mount(USERS_MEMINFO, "/proc/meminfo", NULL, MS_BIND, NULL) < 0)
    perror("torpor init: mount /proc");
  dup2(ready, LIFELINE_FD);
  fcntl(LIFELINE_FD, F_SETFD, 0);
  close_range(LIFELINE_FD + 1, ~0U, 0);
  (void)write_all(LIFELINE_FD, "", 1);
  /* A new program lets go of the copy of PID 1's memory. */
  execve(PROVIDED "/init", (char *[]){"init", "reap", NULL}, (char *[]){NULL});
  reap_orphans();
}

void start_role(char *role, int input) {
  if (must(fork(), "fork") > 0)
    return;
  dup2(input, 0);
  close_range(3, ~0U, 0);
  execve(PROVIDED "/init", (char *[]){"init", role, NULL}, (char *[]){NULL});
  fail(role);
}

/* From here on, every child of PID 1 is in the new namespace. */
void start_namespace(void) {
  static int own = -1;
  if (own < 0)
    own = must(open(SYSTEM_PROC "/1/ns/pid", O_RDONLY | O_CLOEXEC), "open the PID namespace");
  must(setns(own, CLONE_NEWPID), "setns");
  must(unshare(CLONE_NEWPID), "make a PID namespace");
  int ends[2];
  must(pipe2(ends, O_CLOEXEC), "pipe");
  reaper = must(fork(), "start the reaper");
  if (reaper == 0)
    become_reaper(ends[1]);
  close(ends[1]);
  lifeline = ends[0];
  /* No command may start before /proc is mounted. */
  while (read(lifeline, &(char){0}, 1) < 0 && errno == EINTR)
    continue;
}

static void replace_namespace(void) {
  last_reaper = reaper;
  shutdowns++;
  cause = NOT_KNOWN;
  close(lifeline);
  start_namespace();
}

/* The reaper's end is reported only after all others in the namespace have gone, which can take a while. */
static bool replace_if_ended(void) {
  struct pollfd ended = {lifeline, 0, 0};
  if (poll(&ended, 1, 0) <= 0)
    return false;
  replace_namespace();
  return true;
}

void note_child_end(pid_t pid, int status) {
  if (pid == reaper)
    replace_namespace();
  if (pid != last_reaper)
    return;
  last_reaper = 0;
  /* See "Behavior inside PID namespaces" in reboot(2). */
  cause = WIFSIGNALED(status) && WTERMSIG(status) == SIGHUP ? REBOOT : POWER_OFF;
}

pid_t fork_as_user(void) {
  pid_t pid = fork();
  return pid < 0 && errno == ENOMEM && replace_if_ended() ? fork() : pid;
}

int count_shutdowns(void) {
  replace_if_ended();
  return shutdowns;
}

enum shutdown last_shutdown(void) {
  replace_if_ended();
  return cause;
}

pid_t pid_for_users(pid_t pid) {
  char path[64], line[256];
  snprintf(path, sizeof path, SYSTEM_PROC "/%d/status", pid);
  FILE *status = fopen(path, "re");
  if (!status)
    return 0;
  pid_t inner = 0;
  while (fgets(line, sizeof line, status) && sscanf(line, "NSpid: %*d %d", &inner) != 1)
    continue;
  fclose(status);
  return inner;
}
