/* The loop of PID 1, which serves the channel to the worker. See docs/tunnels.md. */
#pragma once
#include "../base/base.h"
#include <sys/types.h>

struct channel_setup {
  /* A serial port, or else -1 and a listening socket whose newest connection counts. */
  int device, listener;
  /* Is called once the loop exists. */
  void (*started)(void);
  /* Is called for each child that has ended and that the streams did not start. */
  void (*child_ended)(pid_t pid, int status);
};

/* Opens the device that the kernel's command line names, and fills in `device` and `listener`. */
void open_channel(struct channel_setup *setup);

/* Call `block_child_signals` before the first fork, so that `serve_streams` hears of every child's end. */
void block_child_signals(void);
_Noreturn void serve_streams(const struct channel_setup *setup);

/* Returns a descriptor that can be read whenever the loop may be stalled on a pipe. */
int open_stall_alarm(void);

/* Whether a command or a background process runs. */
bool has_running_commands(void);
