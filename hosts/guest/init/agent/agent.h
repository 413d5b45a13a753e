/*
 * The guest's side of the supervisor, which itself runs in the worker. This code decides nothing: it reports
 * events and carries out orders. See "The agent's relay" in docs/tunnels.md.
 */
#pragma once
#include "../streams/loop.h"
#include <sys/types.h>

#define RUN_FOLDER "/run/torpor"

/* The numbers are those of schemas/guest/relay.ts. */
enum order_kind {
  COMMIT,
  RECALL,
  KEEP_SLOT,
  SET_ALARM,
  WRITE,
  WRITE_URGENT,
  TAKE,
  CLOSE,
  STAGE,
  WRITE_STAGED,
  UNSTAGE,
  SPLIT_NEXT_WRITES,
  LAUNCH,
  KILL,
  AWAIT_BLOCKED,
  ADD_NOTE,
  READ_OUTPUT,
  DROP_OUTPUT,
  FORGET_OUTPUT,
  ANNOUNCE,
  SECRETS,
  SET_ROUTE,
  KILL_ALL,
  ADVANCE_CLOCK,
  LIMIT_MEMORY,
  THAW,
  FREEZE,
  DESCRIBE
};
enum event_kind {
  DONE,
  TIME,
  KEPT,
  ALARM,
  OPENED,
  DATA,
  ENDED,
  EXITED,
  BLOCKED,
  HAS_OUTPUT,
  OUTPUT,
  RESTORED,
  DISK_WRITES,
  CPUINFO
};
enum output_stream { STANDARD_OUTPUT, STANDARD_ERROR, NOTES };

struct agent_order {
  enum order_kind kind;
  uint32_t id;
  long long value;
  const char *bytes;
  size_t size;
};

/* relay.c */
void add_event(enum event_kind kind, uint32_t id, long long value, const void *bytes, size_t size);
/* From a new connection or a freeze until the next thaw, the worker hears only what it asks for. */
bool is_muted(void);
/* Has the commit's answer say that the guest could not do `what`, because of errno. */
void note_failure(const char *what);

/* sockets.c */
void listen_for_agent(const char *path);
void order_socket(const struct agent_order *order);
void recall_sockets(void);
/* Reports all that has been written to the agent's socket so far. */
void drain_sockets(void);

/* outflow.c. The bytes on their way to one connection. */
struct piece;
struct outflow {
  struct piece *first, *last;
  size_t size;
  /* The next byte is sent alone, and the rest once it has been read. */
  bool is_split_due, awaits_read;
};

void add_to_outflow(struct outflow *outflow, const char *data, size_t size, bool is_urgent);
void move_outflow(struct outflow *from, struct outflow *to);
/* Returns false if the connection has failed. */
bool flush_outflow(struct outflow *outflow, struct watch *watch);
void clear_outflow(struct outflow *outflow);

/* output.c */
void set_output_file(const char *path);
void add_output(enum output_stream stream, const char *data, size_t size);
void order_output(const struct agent_order *order);
void recall_output(void);
void report_output(void);
void send_output(void);

/* machine.c. It has the orders and the reports that need a guest's kernel. */
void start_machine(void);
void order_machine(const struct agent_order *order);
void recall_machine(void);
void report_machine(void);

/* process.c */
void order_process(const struct agent_order *order);
void recall_process(void);
void report_process(void);
void note_agent_end(pid_t pid, int status);
/* Reads what the agent has printed so far. */
void drain_process(void);

/* blocked.c */
/* `procs` is a cgroup's list of processes. NULL ends the wait. */
void await_blocked(const char *procs);
void report_blocked(void);

/* disk-watch.c */
void start_disk_watch(void);
/* Call after a snapshot's sync. What was written up to then is in that snapshot, and must not cause another.
 */
void note_disk_synced(void);
void reset_disk_writes(void);
void recall_disk_writes(void);
void report_disk_writes(void);

/* run-folder.c. Failures go to `note_failure`. */
void start_run_folder(void);
/* Call these after a freeze, and at the thaw. Between them, `write_generation` can write in place. */
void renew_generation_file(void);
void share_generation_file(void);
void write_generation(const struct fields *announcement);
void write_secrets(const struct fields *secrets);
