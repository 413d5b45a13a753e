/* What PID 1 waits with. Nothing here blocks: work is done by tasks, which descriptors and timers wake. */
#pragma once
#include "../base/base.h"
#include <sys/queue.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline void *allocate(size_t size) { return memset(resize(NULL, size), 0, size); }

/* loop.c. A task does whatever it can do now, so it is always safe to run one. */
struct task {
  void (*run)(void *owner);
  void *owner;
  struct task_queue *queue;
  TAILQ_ENTRY(task) link;
};

/* Runs the task in this turn of the loop. */
void wake(struct task *task);
/* Runs the task in the next turn. A task with more to do calls this, so that it starves no other. */
void wake_later(struct task *task);
/* Runs the task after the next `announce_room`, in the order of waiting. */
void wait_for_room(struct task *task);
void announce_room(void);
void stop_task(struct task *task);

struct timer {
  void (*fire)(void *owner);
  void *owner;
  long long due;
  bool is_set;
  LIST_ENTRY(timer) link;
};

/* The monotonic clock, at the start of this turn. */
long long now_ms(void);
void set_timer(struct timer *timer, long long ms);
void stop_timer(struct timer *timer);

/* A descriptor that does not block. Events are edge-triggered, so this remembers what it is ready for. */
struct watch {
  int fd;
  struct task *task;
  bool is_open, is_readable, is_writable, has_hung_up, is_terminal, is_pipe;
  uint32_t events;
  /* A read found the end, or failed with `error`. */
  bool has_ended;
  int error;
  /* Set by `limit_to_present`. */
  bool is_limited;
  size_t bytes_left;
};

void open_watch(struct watch *watch, int fd, struct task *task);
/* Adds epoll events that wake the task. Returns false and sets errno if the kernel refuses. */
bool poll_watch(struct watch *watch, uint32_t events);
void close_watch(struct watch *watch);

void start_loop(void);
/* Runs the tasks that are ready. */
void run_tasks(void);
/* Waits for a descriptor or a timer, unless a task has more to do. */
void await_events(void);

/* io.c */
/* Returns 0 if there is nothing to read now, or ever. */
size_t read_watch(struct watch *watch, char *to, size_t size);
/* Returns how much was written, or -1 with errno for a failure. */
ssize_t write_watch(struct watch *watch, const char *data, size_t size);
/* Lets reads take only what has been written so far. Others may hold the pipe open, and write for ever. */
void limit_to_present(struct watch *watch);
bool is_drained(const struct watch *watch);
bool can_read(const struct watch *watch);
/* Watches one end of a new pipe, and returns the other end, which blocks. A failure is -1 with errno. */
int open_pipe(struct watch *ours, struct task *task, bool we_read);

/* Input on its way to a descriptor. After a failure or the end, more input is dropped. */
struct sink {
  struct watch *watch;
  struct buffer queue;
  bool has_ended, has_failed;
};

void add_to_sink(struct sink *sink, const char *data, size_t size);
void end_sink(struct sink *sink);
/* Writes what waits. Returns true if the input has ended and none of it is left. */
bool flush_sink(struct sink *sink);

/* stall-alarm.c */
/* Call this before a read, write or close of a watch. */
void beware_of_stall(const struct watch *watch);
/* Spares a wake the work of unsetting the alarm. */
void clear_stall_alarm(void);

/* memory.c */
/* `on_tidy` is called whenever freed memory has been given back. */
void start_tidying(void (*on_tidy)(void));
/* Counts memory that was used for a moment. It goes back to the kernel soon after a burst. */
void note_memory_use(size_t bytes);
void tidy_soon(void);
