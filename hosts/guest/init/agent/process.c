/* The agent's process: it runs in the user's root and in a cgroup of its own. */
#include "../processes/processes.h"
#include "../users/internal.h"
#include "agent.h"
#include <signal.h>
#include <sys/wait.h>

#define READ_BYTES (64 * KIB)
/* A pipe holds at most 1 MiB. */
#define MOST_DRAIN_READS 16
/* The wait for the cause of a shutdown is about 5 s. */
#define MOST_SHUTDOWN_LOOKS 500
#define SHUTDOWN_LOOK_MS 10
#define CANNOT_RUN 126

static void read_outputs(void *unused);
static void find_cause(void *unused);

static struct task task = {.run = read_outputs};
static struct timer next_look = {.fire = find_cause};
static struct watch outputs[2];
static struct {
  uint32_t run;
  pid_t pid;
  struct cgroup *cgroup;
  int shutdowns_before, looks, status;
  const char *cause;
  bool has_ended, is_told;
} agent;

static void read_outputs(void *unused) {
  (void)unused;
  static char bytes[READ_BYTES];
  for (enum output_stream stream = STANDARD_OUTPUT; stream <= STANDARD_ERROR; stream++) {
    add_output(stream, bytes, read_watch(&outputs[stream], bytes, sizeof bytes));
    if (can_read(&outputs[stream]))
      wake_later(&task);
  }
}

/* To wait for the pipes to close would wait for its background processes too. */
void drain_process(void) {
  outputs[0].is_readable = outputs[1].is_readable = true;
  for (int reads = 0; reads < MOST_DRAIN_READS && (can_read(&outputs[0]) || can_read(&outputs[1])); reads++)
    read_outputs(NULL);
}

static void kill_agent(void) {
  /* It may not have joined its cgroup yet. */
  if (agent.pid > 0)
    kill(agent.pid, SIGKILL);
  if (agent.cgroup) {
    kill_cgroup(agent.cgroup);
    release_cgroup(agent.cgroup);
  }
  drain_process();
  close_watch(&outputs[0]);
  close_watch(&outputs[1]);
  stop_timer(&next_look);
  await_blocked(NULL);
  memset(&agent, 0, sizeof agent);
}

static bool start_agent(const struct fields *request) {
  struct watch input;
  int fds[3] = {-1, -1, -1};
  if ((agent.cgroup = take_cgroup(false)) && (fds[0] = open_pipe(&input, &task, false)) >= 0) {
    close_watch(&input);
    if ((fds[1] = open_pipe(&outputs[0], &task, true)) >= 0)
      fds[2] = open_pipe(&outputs[1], &task, true);
  }
  agent.pid = fds[2] < 0 ? -1 : fork_into(agent.cgroup);
  if (agent.pid == 0) {
    setsid();
    for (int fd = 0; fd < 3; fd++)
      must(dup2(fds[fd], fd), "dup2");
    launch_agent(request);
  }
  int error = errno;
  for (int i = 0; i < 3 && fds[i] >= 0; i++)
    close(fds[i]);
  errno = error;
  return agent.pid > 0;
}

static void launch_run(const struct agent_order *order) {
  kill_agent();
  agent.run = order->id;
  agent.shutdowns_before = count_shutdowns();
  struct fields *request = parse_fields(order->bytes, order->size);
  errno = EINVAL;
  if (!request || !start_agent(request)) {
    char line[160];
    int size = snprintf(line, sizeof line, "torpor: cannot run the command: %s\n", strerror(errno));
    add_output(STANDARD_ERROR, line, (size_t)size);
    agent.status = W_EXITCODE(CANNOT_RUN, 0);
    agent.has_ended = true;
  }
  free(request);
}

/* The cause of a shutdown is not known until the last of the user's processes has gone. */
static void find_cause(void *unused) {
  (void)unused;
  if (agent.status != 0 && count_shutdowns() != agent.shutdowns_before) {
    if (last_shutdown() == NOT_KNOWN && agent.looks++ < MOST_SHUTDOWN_LOOKS) {
      set_timer(&next_look, SHUTDOWN_LOOK_MS);
      return;
    }
    agent.cause = last_shutdown() == REBOOT ? "reboot" : "power_off";
  } else if (agent.status != 0 && was_oom_killed(agent.cgroup)) {
    agent.cause = "out_of_memory";
  }
  agent.has_ended = true;
}

void note_agent_end(pid_t pid, int status) {
  if (pid != agent.pid)
    return;
  agent.pid = 0;
  agent.status = status;
  find_cause(NULL);
}

/* The worker hears of all that the agent sent and printed before it hears of its end. */
void report_process(void) {
  if (!agent.has_ended || agent.is_told)
    return;
  drain_sockets();
  drain_process();
  send_output();
  struct buffer fields = {0};
  put_status(&fields, agent.status);
  if (agent.cause)
    put_text(&fields, "cause", agent.cause);
  add_event(EXITED, agent.run, 0, fields.data, fields.size);
  buffer_clear(&fields);
  agent.is_told = true;
}

void recall_process(void) { agent.is_told = false; }

void order_process(const struct agent_order *order) {
  if (order->kind == LAUNCH) {
    launch_run(order);
  } else if (order->kind == KILL) {
    kill_agent();
  } else {
    char procs[96];
    snprintf(procs, sizeof procs, WORK "/%d/cgroup.procs", agent.cgroup ? cgroup_number(agent.cgroup) : 0);
    await_blocked(procs);
  }
}
