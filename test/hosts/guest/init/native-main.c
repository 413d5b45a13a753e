/*
 * Runs PID 1's loop as an ordinary process. Its channel is the Unix socket at argv[1], and the agent's socket
 * is at argv[2]. It writes a byte to descriptor 3 once it listens, and exits when that descriptor closes.
 */
#include "../../../../hosts/guest/init/agent/agent.h"
#include "../../../../hosts/guest/init/streams/streams.h"
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SERVICE_FD 3

void kill_all_groups(void);

static struct watch service;
static const char *agent_path;

/* LeakSanitizer checks the heap in `exit`. */
static void stop_at_end(void *unused) {
  (void)unused;
  read_watch(&service, &(char){0}, 1);
  if (!service.has_ended)
    return;
  kill_all_groups();
  exit(0);
}

static void start(void) {
  static struct task task = {.run = stop_at_end};
  listen_for_agent(agent_path);
  must(write_all(SERVICE_FD, "", 1), "say ready");
  must(fcntl(SERVICE_FD, F_SETFL, O_NONBLOCK | O_RDWR), "fcntl");
  must(fcntl(SERVICE_FD, F_SETFD, FD_CLOEXEC), "fcntl");
  open_watch(&service, SERVICE_FD, &task);
  poll_watch(&service, EPOLLIN);
}

static void ignore_child(pid_t pid, int status) { (void)pid, (void)status; }

int main(int argc, char **argv) {
  close_range(SERVICE_FD + 1, ~0U, 0);
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[1]);
  int listener = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  must(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
  must(listen(listener, 4), "listen");
  struct rlimit files;
  must(getrlimit(RLIMIT_NOFILE, &files), "getrlimit");
  files.rlim_cur = argc > 3 ? (rlim_t)atoi(argv[3]) : files.rlim_max;
  must(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
  block_child_signals();
  agent_path = argv[2];
  serve_streams(&(struct channel_setup){-1, listener, start, ignore_child});
}
