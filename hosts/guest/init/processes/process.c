/* A command's life: its standard streams, its signals, its time-out and its exit. */
#include "processes.h"
#include <signal.h>
#include <sys/wait.h>

#define DROP_BYTES (64 * KIB)

static void free_process(struct process *process) {
  close_watch(&process->input);
  close_watch(&process->outputs[0]);
  close_watch(&process->outputs[1]);
  buffer_clear(&process->sink.queue);
  stop_task(&process->task);
  if (process->helper)
    release_helper(process->helper, false);
  free(process);
}

static void note_end(struct process *process) {
  process->has_ended = true;
  process->is_oom_killed = was_oom_killed(process->helper->cgroup);
  stop_timer(&process->timeout);
  close_watch(&process->input);
  /* To wait for the pipes to close would wait for its background processes too. */
  limit_to_present(&process->outputs[0]);
  limit_to_present(&process->outputs[1]);
}

static void advance(void *owner) {
  struct process *process = owner;
  if (process->helper->has_ended && !process->has_ended)
    note_end(process);
  if (flush_sink(&process->sink))
    close_watch(&process->input);
  process->changed(process->owner);
}

void kill_process(struct process *process) {
  if (!process->helper->has_ended)
    kill(process->helper->pid, SIGKILL);
  kill_cgroup(process->helper->cgroup);
}

static void time_out(void *owner) {
  struct process *process = owner;
  if (process->helper->has_ended)
    return;
  process->is_timed_out = true;
  kill_process(process);
}

static bool send_streams(struct process *process, const struct fields *request) {
  int fds[3] = {-1, -1, -1};
  bool is_terminal = find_field(request, "columns");
  if (is_terminal)
    fds[0] = fds[1] = fds[2] = open_terminal(process, request);
  else if ((fds[0] = open_pipe(&process->input, &process->task, false)) >= 0 &&
           (fds[1] = open_pipe(&process->outputs[0], &process->task, true)) >= 0)
    fds[2] = open_pipe(&process->outputs[1], &process->task, true);
  bool is_sent = fds[2] >= 0 && send_order(process->helper, request, fds, 3);
  for (int i = 0; i < (is_terminal ? 1 : 3) && fds[i] >= 0; i++)
    close(fds[i]);
  return is_sent;
}

static const char *find_wrong_field(const struct fields *request) {
  if (!find_field(request, "arg"))
    return "arg";
  if ((find_field(request, "columns") || find_field(request, "rows")) && !has_terminal_size(request))
    return "columns";
  return find_field(request, "timeout") && number_field(request, "timeout", -1) < 0 ? "timeout" : NULL;
}

struct process *start_process(struct stream *stream, const struct fields *request) {
  const char *wrong = find_wrong_field(request);
  if (wrong) {
    fail_stream(stream, EINVAL, "request", wrong);
    return NULL;
  }
  struct process *process = allocate(sizeof *process);
  process->task = (struct task){.run = advance, .owner = process};
  process->timeout = (struct timer){.fire = time_out, .owner = process};
  process->sink.watch = &process->input;
  process->helper = take_helper(find_field(request, "tool"), &process->task);
  if (!process->helper || !send_streams(process, request)) {
    fail_for_shortage(stream);
    free_process(process);
    return NULL;
  }
  const struct field *input = find_field(request, "input");
  if (input) {
    add_to_sink(&process->sink, input->value, input->size);
    end_sink(&process->sink);
  }
  if (find_field(request, "timeout"))
    set_timer(&process->timeout, number_field(request, "timeout", 0));
  return process;
}

int signal_named(const char *name) {
  for (int number = 1; name && strncmp(name, "SIG", 3) == 0 && number <= SIGSYS; number++)
    if (strcmp(name + 3, sigabbrev_np(number)) == 0)
      return number;
  return 0;
}

void signal_process(struct process *process, int signal_number) {
  if (process->helper->has_ended)
    return;
  if (signal_number == SIGKILL) {
    kill_process(process);
    return;
  }
  pid_t pid = process->helper->pid;
  pid_t foreground = process->outputs[0].is_terminal ? tcgetpgrp(process->outputs[0].fd) : 0;
  /* It may not have made its group yet. */
  if (kill(foreground > 1 ? -foreground : -pid, signal_number) < 0)
    kill(pid, signal_number);
}

void control_process(struct process *process, const struct fields *fields) {
  int signal_number = signal_named(text_field(fields, "signal"));
  if (signal_number)
    signal_process(process, signal_number);
  if (process->outputs[0].is_terminal && process->outputs[0].is_open && has_terminal_size(fields))
    resize_terminal(process->outputs[0].fd, fields);
}

bool is_finished(const struct process *process) {
  return process->has_ended && is_drained(&process->outputs[0]) && is_drained(&process->outputs[1]);
}

void read_past_end(struct process *process) {
  for (struct watch *output = process->outputs; output < process->outputs + 2; output++) {
    output->is_limited = false;
    /* A terminal ends with its program, and hangs up on whatever else has it open. */
    if (output->is_terminal || output->has_ended)
      close_watch(output);
  }
}

void put_status(struct buffer *to, int status) {
  put_number(to, "code", WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
  if (WIFSIGNALED(status)) {
    char name[16];
    if (sigabbrev_np(WTERMSIG(status)))
      snprintf(name, sizeof name, "SIG%s", sigabbrev_np(WTERMSIG(status)));
    else
      snprintf(name, sizeof name, "SIG%d", WTERMSIG(status));
    put_text(to, "signal", name);
  }
}

void put_exit(struct buffer *to, const struct process *process) {
  put_status(to, process->helper->status);
  if (process->is_timed_out)
    put_text(to, "timedOut", "1");
  if (process->is_oom_killed)
    put_text(to, "oomKilled", "1");
}

/* Reading goes on, so that a process in the background is not killed by its next write. */
static void drop_output(void *owner) {
  struct process *process = owner;
  char *dropped = resize(NULL, DROP_BYTES);
  for (struct watch *output = process->outputs; output < process->outputs + 2; output++) {
    note_memory_use(read_watch(output, dropped, DROP_BYTES));
    if (output->has_ended)
      close_watch(output);
    if (can_read(output))
      wake_later(&process->task);
  }
  free(dropped);
  if (!process->outputs[0].is_open && !process->outputs[1].is_open)
    free_process(process);
}

void abandon_process(struct process *process) {
  if (!process->helper->has_ended)
    kill_process(process);
  release_helper(process->helper, false);
  process->helper = NULL;
  stop_timer(&process->timeout);
  close_watch(&process->input);
  buffer_clear(&process->sink.queue);
  read_past_end(process);
  process->task.run = drop_output;
  wake_later(&process->task);
}
