/* Waits until the main thread of each of the agent's processes has been seen to block. */
#include "../users/internal.h"
#include "agent.h"

/* About a second. The looks are counted instead of timed, so that a slow machine's processes get as far. */
#define MOST_LOOKS 500
#define LOOK_MS 2

static void look(void *unused);

static struct timer next_look = {.fire = look};
/* The ids of the processes that have not been seen to block. */
static struct buffer busy;
static int looks;
static bool is_over;

/* It runs, or waits for the disk. The state follows the last ")", because a process may have any name. */
static bool is_busy(pid_t pid) {
  char path[64], text[512] = "";
  snprintf(path, sizeof path, SYSTEM_PROC "/%d/stat", pid);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  const char *state = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
  close(fd);
  return state && state[1] == ' ' && (state[2] == 'R' || state[2] == 'D');
}

static void look(void *unused) {
  (void)unused;
  for (size_t left = busy.size / sizeof(pid_t); left > 0; left--) {
    pid_t pid;
    memcpy(&pid, busy.data, sizeof pid);
    buffer_drop(&busy, sizeof pid);
    if (is_busy(pid))
      buffer_add(&busy, &pid, sizeof pid);
  }
  is_over = busy.size == 0 || ++looks == MOST_LOOKS;
  if (!is_over)
    set_timer(&next_look, LOOK_MS);
}

void await_blocked(const char *procs) {
  buffer_clear(&busy);
  stop_timer(&next_look);
  looks = 0;
  is_over = false;
  if (!procs)
    return;
  FILE *list = fopen(procs, "re");
  for (pid_t pid; list && fscanf(list, "%d", &pid) == 1;)
    buffer_add(&busy, &pid, sizeof pid);
  if (list)
    fclose(list);
  /* The first look comes after this commit, which may also thaw them. */
  set_timer(&next_look, 0);
}

void report_blocked(void) {
  if (is_over)
    add_event(BLOCKED, 0, 0, NULL, 0);
  is_over = false;
}
