/*
 * torpor-each: runs a command for each message, with the message as its input and its output as the reply. It
 * needs nothing from the image, not even a shell. sdk/node/each.ts does the same for `torpor try`.
 */
#include "tools.h"
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const char *const VARIABLES[][2] = {
    {"Torpor-Id: ", "TORPOR_ID"},           {"Torpor-Original-Id: ", "TORPOR_ORIGINAL_ID"},
    {"Torpor-Attempt: ", "TORPOR_ATTEMPT"}, {"Torpor-Replay: ", "TORPOR_REPLAY"},
    {"Torpor-Timer: ", "TORPOR_TIMER"},     {"Content-Type: ", "TORPOR_CONTENT_TYPE"},
    {"traceparent: ", "TRACEPARENT"},       {"Torpor-Webhook-Type: ", "TORPOR_WEBHOOK_TYPE"}};
#define VARIABLE_COUNT (sizeof VARIABLES / sizeof *VARIABLES)

/* Waits for a message. Returns a file with its body, and puts its headers in the environment. */
static int take_message(void) {
  static char line[LINE_BYTES];
  FILE *response = call_supervisor("GET", "/next", "", -1, NULL);
  for (size_t i = 0; i < VARIABLE_COUNT; i++)
    unsetenv(VARIABLES[i][1]);
  while (fgets(line, sizeof line, response) && line[0] != '\r') {
    line[strcspn(line, "\r\n")] = '\0';
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
      if (strncasecmp(line, VARIABLES[i][0], strlen(VARIABLES[i][0])) == 0)
        setenv(VARIABLES[i][1], line + strlen(VARIABLES[i][0]), 1);
  }
  if (!getenv("TORPOR_ID"))
    errno = ECONNRESET, fail("GET /next");
  int input = must(memfd_create("message", MFD_CLOEXEC), "memfd");
  for (size_t size; (size = fread(line, 1, sizeof line, response)) > 0;)
    must(write_all(input, line, size), "keep the message");
  fclose(response);
  lseek(input, 0, SEEK_SET);
  return input;
}

/* Runs the command, kills it if the message is cancelled, and returns its wait status. */
static int run(char **argv, int input, int output, int notices) {
  pid_t child = must(fork(), "fork");
  setpgid(child, child);
  if (child == 0) {
    dup2(input, 0);
    dup2(output, 1);
    execvp(argv[0], argv);
    fprintf(stderr, "torpor-each: cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(127);
  }
  int ended = must((int)syscall(SYS_pidfd_open, child, 0), "pidfd");
  struct pollfd watched[] = {{.fd = ended, .events = POLLIN}, {.fd = notices, .events = POLLIN}};
  while (poll(watched, 2, -1) < 0 || !watched[0].revents)
    if (heard_cancel(notices))
      kill(-child, SIGKILL);
  close(ended);
  int status;
  must(waitpid(child, &status, 0), "wait");
  return status;
}

int run_for_each_message(char **argv) {
  if (!argv[0]) {
    fprintf(stderr, "usage: torpor-each COMMAND [ARGUMENT...]\n");
    return 2;
  }
  int notices = listen_for_cancels();
  for (;;) {
    /* Discard the notices that have come so far, which are about an earlier message. */
    heard_cancel(notices);
    int input = take_message();
    int output = must(memfd_create("answer", MFD_CLOEXEC), "memfd");
    must(fcntl(output, F_SETFL, O_APPEND), "append");
    int status = run(argv, input, output, notices);
    close(input);
    if (status != 0) {
      must(ftruncate(output, 0), "truncate");
      dprintf(output, "%s ended with code %d. Its error output is in \"torpor vm logs\".", argv[0],
              WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
    finish_message(status == 0 ? "/reply/" : "/fail/", getenv("TORPOR_ID"), output, NULL);
  }
}
