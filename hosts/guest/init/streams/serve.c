/* Puts the parts of PID 1's loop together, and reaps its children. */
#include "../processes/processes.h"
#include "streams.h"
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static void reap(void *unused);

static struct channel_setup setup;
static struct task reaper = {.run = reap};
static struct watch children;

static sigset_t child_signals(void) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  return signals;
}

void block_child_signals(void) {
  sigset_t signals = child_signals();
  must(sigprocmask(SIG_BLOCK, &signals, NULL), "block SIGCHLD");
}

static void reap(void *unused) {
  (void)unused;
  struct signalfd_siginfo signals[2];
  read_watch(&children, (char *)signals, sizeof signals);
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;)
    if (!take_helper_status(pid, status) && !WIFSTOPPED(status))
      setup.child_ended(pid, status);
}

_Noreturn void serve_streams(const struct channel_setup *given) {
  setup = *given;
  signal(SIGPIPE, SIG_IGN);
  start_loop();
  start_tidying(renew_spare_helpers);
  sigset_t signals = child_signals();
  open_watch(&children, must(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"), &reaper);
  if (!poll_watch(&children, EPOLLIN))
    fail("watch the children");
  start_channel(setup.device, setup.listener);
  setup.started();
  renew_spare_helpers();
  for (;;) {
    await_events();
    run_tasks();
    flush_events();
    flush_tunnels();
  }
}
