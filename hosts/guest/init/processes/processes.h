/* The calls that need a process: commands, background processes and file calls. */
#pragma once
#include "../streams/stream.h"
#include "helper.h"

/* process.c. A command that has been started. A terminal has only the first of the outputs. */
struct process {
  struct helper *helper;
  struct watch input, outputs[2];
  struct sink sink;
  bool has_ended, is_timed_out, is_oom_killed;
  /* Is called when it has output, has taken input or has ended. */
  void (*changed)(void *owner);
  void *owner;
  struct task task;
  struct timer timeout;
};

static inline enum frame_type output_type(size_t output) { return output ? FRAME_STDERR : FRAME_DATA; }

/* Returns NULL after failing the stream. */
struct process *start_process(struct stream *stream, const struct fields *request);
/* Returns 0 for an unknown name. */
int signal_named(const char *name);
void signal_process(struct process *process, int signal_number);
/* Kills all that it started too, even after its end. */
void kill_process(struct process *process);
void control_process(struct process *process, const struct fields *fields);
/* Whether it has ended, and all that it wrote before has been read. */
bool is_finished(const struct process *process);
/* After that, lets the output of what it left in the background be read. */
void read_past_end(struct process *process);
/* `status` is from `waitpid`. */
void put_status(struct buffer *to, int status);
void put_exit(struct buffer *to, const struct process *process);
/* Kills it if it runs. What it has left in the background lives on, and its output is dropped. */
void abandon_process(struct process *process);

/* terminal.c */
bool has_terminal_size(const struct fields *fields);
void resize_terminal(int terminal, const struct fields *fields);
/* Opens the process's input and first output. Returns the program's side, or -1 with errno. */
int open_terminal(struct process *process, const struct fields *request);

/* These start a call, and are in run.c, file-call.c, attachment.c and process-calls.c. */
void start_run(struct stream *stream, const struct fields *request);
void start_file_call(struct stream *stream, const struct fields *request);
void start_attachment(struct stream *stream, const struct fields *request);
void start_background(struct stream *stream, const struct fields *request);
void start_listing(struct stream *stream, const struct fields *request);
void start_signal(struct stream *stream, const struct fields *request);
void start_stop(struct stream *stream, const struct fields *request);
