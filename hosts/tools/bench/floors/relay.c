/*
 * The relay floor's relay: the least that must stand between a restored VM's serial port and an agent that
 * speaks HTTP. For each line "SECONDS TOKEN" it sets the clock, reseeds, writes the token, thaws the agent
 * and has it answer one message. At the line "freeze" it freezes the agent. It runs the agent, which is its
 * arguments, and checks nothing.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define CGROUP "/sys/fs/cgroup/agent"
#define MESSAGE "HTTP/1.1 200 OK\r\nTorpor-Id: m\r\nContent-Length: 4\r\n\r\nping"
#define NO_CONTENT "HTTP/1.1 204 No Content\r\n\r\n"

static void put(int fd, const char *text) {
  if (write(fd, text, strlen(text)) < 0)
    abort();
}

static void put_file(const char *path, const char *text) {
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  put(fd, text);
  close(fd);
}

/* The agent sends each request in one write, on one connection. Returns the request's body. */
static const char *read_request(int agent) {
  static char request[4096];
  ssize_t size = read(agent, request, sizeof request - 1);
  if (size <= 0)
    abort();
  request[size] = '\0';
  return strstr(request, "\r\n\r\n") + 4;
}

static void resume(const char *line) {
  struct {
    int bits, size;
    char data[32];
  } pool = {256, 32, {0}};
  const char *token = strchr(line, ' ') + 1;
  memcpy(pool.data, token, sizeof pool.data);
  clock_settime(CLOCK_REALTIME, &(struct timespec){.tv_sec = atol(line)});
  int device = open("/dev/urandom", O_WRONLY);
  ioctl(device, RNDADDENTROPY, &pool);
  ioctl(device, RNDRESEEDCRNG);
  close(device);
  put_file("/run/torpor/generation", token);
  put_file(CGROUP "/cgroup.freeze", "0");
}

int main(int argc, char **argv) {
  struct sockaddr_un address = {AF_UNIX, "/run/torpor/api.sock"};
  int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  if (argc < 2 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, 1) < 0)
    abort();
  if (fork() == 0) {
    put_file(CGROUP "/cgroup.procs", "0");
    execv(argv[1], argv + 1);
    abort();
  }
  int agent = accept(listener, NULL, NULL);
  read_request(agent);
  put(1, "ready\n");
  for (char line[128]; fgets(line, sizeof line, stdin);) {
    if (strcmp(line, "freeze\n") == 0) {
      put_file(CGROUP "/cgroup.freeze", "1");
      put(1, "frozen\n");
      continue;
    }
    resume(line);
    put(agent, MESSAGE);
    dprintf(1, "%s\n", read_request(agent));
    put(agent, NO_CONTENT);
    read_request(agent);
  }
}
