/* The app that torpor-http has started: its process and its port. */
#include "tools.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define FIRST_RETRY_MS 10
#define LAST_RETRY_MS 160
/* If the server is a child of the command, the command exits a moment after it. Each response that has no
 * size is delayed by this wait, so it is short. */
#define WRAPPER_WAIT_MS 50
#define PF_EXITING 4

static pid_t app;
/* This pidfd becomes readable when the app has ended. */
static int app_ended;

void start_app(char **argv) {
  app = must(fork(), "fork");
  if (app == 0) {
    execvp(argv[0], argv);
    int code = errno == ENOENT ? 127 : 126;
    fprintf(stderr, "torpor: cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(code);
  }
  app_ended = must((int)syscall(SYS_pidfd_open, app, 0), "pidfd");
}

/* Exits as the app did. The supervisor then reports the app's own exit code or signal, and starts both
 * programs again. */
static _Noreturn void end_as_app_did(void) {
  int status;
  must(waitpid(app, &status, 0), "wait");
  if (WIFSIGNALED(status)) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
  }
  _exit(WEXITSTATUS(status));
}

short await_while_app_runs(int fd, short events, int limit_ms) {
  struct pollfd watched[] = {{.fd = fd, .events = events}, {.fd = app_ended, .events = POLLIN}};
  while (poll(watched, 2, limit_ms) < 0)
    if (errno != EINTR)
      fail("poll");
  /* An app may answer and then exit, and that answer counts. It may have come since `fd` was looked at. */
  if (watched[1].revents && poll(watched, 1, 0) <= 0)
    end_as_app_did();
  return watched[0].revents;
}

/* The kernel marks a process as exiting before it closes its connections. */
static bool is_app_exiting(void) {
  char text[512];
  snprintf(text, sizeof text, "/proc/%d/stat", app);
  FILE *file = fopen(text, "re");
  if (!file)
    return false;
  const char *fields = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
  fclose(file);
  unsigned flags;
  return fields && sscanf(fields, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 && flags & PF_EXITING;
}

void await_app_crash(void) {
  int limit_ms = is_app_exiting() ? EXIT_WAIT_MS : WRAPPER_WAIT_MS;
  siginfo_t ending;
  if (poll(&(struct pollfd){.fd = app_ended, .events = POLLIN}, 1, limit_ms) > 0 &&
      waitid(P_PID, (id_t)app, &ending, WEXITED | WNOWAIT) == 0 && ending.si_status != 0)
    end_as_app_did();
}

static int try_connect(const void *address, socklen_t size) {
  int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0)
    return -1;
  /* If nothing listens, the kernel can pick the same port for this end, and connect the socket to itself. */
  struct sockaddr_storage own;
  socklen_t own_size = sizeof own;
  if (connect(fd, address, size) == 0 && getsockname(fd, (struct sockaddr *)&own, &own_size) == 0 &&
      memcmp(&own, address, size) != 0) {
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
  }
  setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  close(fd);
  return -1;
}

int connect_to_app(int port, int limit_ms) {
  struct sockaddr_in four = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
  struct sockaddr_in6 six = {AF_INET6, four.sin_port, 0, IN6ADDR_LOOPBACK_INIT, 0};
  int pause_ms = FIRST_RETRY_MS;
  for (long long waited_ms = 0; limit_ms < 0 || waited_ms < limit_ms; waited_ms += pause_ms) {
    int fd = try_connect(&four, sizeof four);
    if (fd >= 0 || (fd = try_connect(&six, sizeof six)) >= 0)
      return fd;
    pause_ms *= pause_ms < LAST_RETRY_MS ? 2 : 1;
    await_while_app_runs(-1, 0, pause_ms);
  }
  return -1;
}
