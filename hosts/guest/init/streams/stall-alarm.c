/*
 * A call on a pipe can block even with O_NONBLOCK, because another process's `splice` keeps the pipe locked
 * while it waits for its other end. This alarm rings if PID 1's loop stands still after such a call. See
 * users/pipe-guard.c for who hears it.
 */
#include "loop.h"
#include "streams.h"
#include <sys/timerfd.h>

#define RING_NS 100000000
/* The alarm stays set for this long, so that a busy pipe does not cost two more system calls each time. */
#define SET_MS 50

static void unset(void *unused);

static int alarm_fd = -1;
static struct timer all_clear = {.fire = unset};

int open_stall_alarm(void) {
  return alarm_fd = must(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd");
}

static void ring_every(long ns) {
  timerfd_settime(alarm_fd, 0, &(struct itimerspec){{.tv_nsec = ns}, {.tv_nsec = ns}}, NULL);
}

static void unset(void *unused) {
  (void)unused;
  ring_every(0);
}

void clear_stall_alarm(void) {
  stop_timer(&all_clear);
  ring_every(0);
}

void beware_of_stall(const struct watch *watch) {
  if (!watch->is_pipe || all_clear.is_set)
    return;
  ring_every(RING_NS);
  set_timer(&all_clear, SET_MS);
}
