/* Relays the agent's socket as bytes. What a caller has sent is kept until the worker has answered it. */
#include "../streams/tunnel.h"
#include "agent.h"
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define READ_BYTES (64 * KIB)
/* These two are in schemas/limits.ts and schemas/guest/relay.ts too. */
#define MAX_CONNECTIONS 4096
#define MAX_KEPT_BYTES (32 * MIB)
/* Tunnels add to the channel's backlog only when it is empty, so they alone never make it this long. */
#define MAX_BACKLOG_BYTES (256 * KIB)
/* A caller with this much unread has stopped reading. So has any that is behind once all have the second. */
#define MAX_UNREAD_BYTES (2 * MIB)
#define MAX_ALL_UNREAD_BYTES (48 * MIB)
#define RETRY_MS 10

struct caller {
  uint32_t id;
  struct watch watch;
  struct task task;
  struct buffer kept;
  struct outflow outflow;
  /* With `is_closing`, the worker has forgotten it, and what it still sends is dropped. */
  bool has_ended, is_closing, is_shut_down;
  TAILQ_ENTRY(caller) link;
};

static void accept_callers(void *unused);
static void wake_listener(void *task) { wake(task); }

/* In the order in which they last sent something. */
static TAILQ_HEAD(, caller) callers = TAILQ_HEAD_INITIALIZER(callers);
static struct task listener_task = {.run = accept_callers};
static struct timer accept_retry = {.fire = wake_listener, .owner = &listener_task};
static struct watch listener;
static struct outflow staged;
static size_t caller_count, kept_bytes;
static char scratch[READ_BYTES];

static void drop_kept(struct caller *caller, size_t size) {
  if (kept_bytes + READ_BYTES > MAX_KEPT_BYTES)
    announce_room();
  kept_bytes -= smaller(size, caller->kept.size);
  buffer_drop(&caller->kept, size);
}

static void free_caller(struct caller *caller) {
  clear_outflow(&caller->outflow);
  close_watch(&caller->watch);
  stop_task(&caller->task);
  TAILQ_REMOVE(&callers, caller, link);
  free(caller);
  if (caller_count-- == MAX_CONNECTIONS)
    wake(&listener_task);
}

/* The next read finds its end, and the worker hears of that. */
static void cut_off(struct caller *caller) {
  clear_outflow(&caller->outflow);
  shutdown(caller->watch.fd, SHUT_RDWR);
}

static void flush(struct caller *caller) {
  if (!flush_outflow(&caller->outflow, &caller->watch))
    clear_outflow(&caller->outflow);
}

/* Returns false if there is no room for what it may have sent. */
static bool read_caller(struct caller *caller) {
  if (kept_bytes + READ_BYTES > MAX_KEPT_BYTES)
    return false;
  size_t size = read_watch(&caller->watch, scratch, sizeof scratch);
  if (size > 0) {
    buffer_add(&caller->kept, scratch, size);
    kept_bytes += size;
    add_event(DATA, caller->id, 0, scratch, size);
    TAILQ_REMOVE(&callers, caller, link);
    TAILQ_INSERT_TAIL(&callers, caller, link);
  } else if (caller->watch.has_ended && !caller->has_ended) {
    caller->has_ended = true;
    add_event(ENDED, caller->id, 0, NULL, 0);
  }
  return true;
}

/* A caller that is still sending would not get its refusal from a socket that was closed at once. */
static void finish_closing(struct caller *caller) {
  read_watch(&caller->watch, scratch, sizeof scratch);
  if (can_read(&caller->watch))
    wake_later(&caller->task);
  if (caller->outflow.first)
    return;
  if (caller->watch.has_ended)
    free_caller(caller);
  else if (!caller->is_shut_down)
    caller->is_shut_down = shutdown(caller->watch.fd, SHUT_WR) == 0;
}

static void serve_caller(void *owner) {
  struct caller *caller = owner;
  flush(caller);
  if (caller->is_closing)
    finish_closing(caller);
  else if (!can_read(&caller->watch))
    return;
  else if (is_muted() || channel_backlog() >= MAX_BACKLOG_BYTES || !read_caller(caller))
    wait_for_room(&caller->task);
  else if (can_read(&caller->watch))
    wake_later(&caller->task);
}

/* A new caller is not read at once, or it could overtake what an older one has sent before. */
static void accept_waiting(void) {
  static uint32_t last_id;
  while (caller_count < MAX_CONNECTIONS) {
    int fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
      if (errno != EAGAIN)
        set_timer(&accept_retry, RETRY_MS);
      return;
    }
    struct caller *caller = allocate(sizeof *caller);
    caller->id = ++last_id;
    caller->task = (struct task){.run = serve_caller, .owner = caller};
    open_watch(&caller->watch, fd, &caller->task);
    TAILQ_INSERT_TAIL(&callers, caller, link);
    caller_count++;
    if (poll_watch(&caller->watch, EPOLLIN))
      add_event(OPENED, caller->id, 0, NULL, 0);
    else
      free_caller(caller);
  }
}

static void accept_callers(void *unused) {
  (void)unused;
  if (is_muted())
    wait_for_room(&listener_task);
  else
    accept_waiting();
}

void listen_for_agent(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  int fd = must(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  must(bind(fd, (struct sockaddr *)&address, sizeof address), path);
  must(chmod(path, 0666), path);
  must(listen(fd, MAX_CONNECTIONS), path);
  open_watch(&listener, fd, &listener_task);
  if (!poll_watch(&listener, EPOLLIN))
    fail(path);
}

void drain_sockets(void) {
  accept_waiting();
  struct caller *caller = TAILQ_FIRST(&callers), *next;
  for (size_t left = caller_count; left > 0 && caller; left--, caller = next) {
    next = TAILQ_NEXT(caller, link);
    if (caller->is_closing)
      continue;
    caller->watch.is_readable = true;
    while (can_read(&caller->watch) && read_caller(caller))
      continue;
    if (can_read(&caller->watch))
      wait_for_room(&caller->task);
  }
}

void recall_sockets(void) {
  clear_outflow(&staged);
  for (struct caller *caller = TAILQ_FIRST(&callers); caller; caller = TAILQ_NEXT(caller, link)) {
    if (caller->is_closing)
      continue;
    add_event(OPENED, caller->id, 0, NULL, 0);
    for (size_t at = 0; at < caller->kept.size; at += READ_BYTES)
      add_event(DATA, caller->id, 0, caller->kept.data + at, smaller(caller->kept.size - at, READ_BYTES));
    if (caller->has_ended)
      add_event(ENDED, caller->id, 0, NULL, 0);
  }
}

static bool is_not_reading(const struct caller *caller) {
  size_t all_bytes = 0;
  if (caller->outflow.size == 0)
    return false;
  for (struct caller *other = TAILQ_FIRST(&callers); other; other = TAILQ_NEXT(other, link))
    all_bytes += other->outflow.size;
  return caller->outflow.size > MAX_UNREAD_BYTES || all_bytes > MAX_ALL_UNREAD_BYTES;
}

static void order_caller(struct caller *caller, const struct agent_order *order) {
  if (order->kind == TAKE) {
    drop_kept(caller, (size_t)order->value);
  } else if (order->kind == CLOSE) {
    drop_kept(caller, caller->kept.size);
    caller->is_closing = true;
    wake(&caller->task);
  } else if (order->kind == WRITE_STAGED) {
    move_outflow(&staged, &caller->outflow);
    flush(caller);
  } else if (is_not_reading(caller)) {
    cut_off(caller);
  } else {
    add_to_outflow(&caller->outflow, order->bytes, order->size, order->kind == WRITE_URGENT);
    flush(caller);
  }
}

void order_socket(const struct agent_order *order) {
  if (order->kind == STAGE) {
    add_to_outflow(&staged, order->bytes, order->size, false);
  } else if (order->kind == UNSTAGE) {
    clear_outflow(&staged);
  } else {
    for (struct caller *caller = TAILQ_FIRST(&callers); caller; caller = TAILQ_NEXT(caller, link))
      if (order->kind == SPLIT_NEXT_WRITES)
        caller->outflow.is_split_due = true;
      else if (caller->id == order->id && !caller->is_closing)
        order_caller(caller, order);
  }
}
