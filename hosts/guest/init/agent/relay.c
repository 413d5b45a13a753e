/* Carries out the worker's orders, a whole commit at a time, and sends it events. */
#include "../streams/streams.h"
#include "../streams/tunnel.h"
#include "agent.h"

#define RECORD_HEADER_BYTES 17
#define SLOTS 4
/* A worker's commits are far smaller. */
#define MAX_COMMIT_BYTES (64 * MIB)

static void ring(void *unused);

static struct buffer orders, events, slots[SLOTS];
/* This many bytes of `orders` are whole records, and have no commit among them. */
static size_t scanned_bytes;
static bool muted = true, is_alarm_due;
static char failure[160];
static struct timer alarm_clock = {.fire = ring};

bool is_muted(void) { return muted; }

static void ring(void *unused) {
  (void)unused;
  is_alarm_due = true;
}

static void add_record(enum event_kind kind, uint32_t id, long long value, const void *bytes, size_t size) {
  char header[RECORD_HEADER_BYTES] = {(char)kind};
  put_32(header + 1, id);
  memcpy(header + 5, &value, sizeof value);
  put_32(header + 13, (uint32_t)size);
  buffer_add(&events, header, sizeof header);
  buffer_add(&events, bytes, size);
}

void add_event(enum event_kind kind, uint32_t id, long long value, const void *bytes, size_t size) {
  if (events.size == 0)
    add_record(TIME, 0, now_ms(), NULL, 0);
  add_record(kind, id, value, bytes, size);
}

void note_failure(const char *what) {
  if (!*failure)
    snprintf(failure, sizeof failure, "%s: %s", what, strerror(errno));
}

static void report(void) {
  report_machine();
  report_output();
  if (is_alarm_due)
    add_event(ALARM, 0, has_running_commands(), NULL, 0);
  is_alarm_due = false;
}

void flush_events(void) {
  if (!muted)
    report();
  for (size_t at = 0; at < events.size; at += MAX_PAYLOAD_BYTES)
    send_envelope(SUPERVISOR, 0, events.data + at, smaller(events.size - at, MAX_PAYLOAD_BYTES));
  buffer_clear(&events);
}

void reset_relay(void) {
  buffer_clear(&orders);
  buffer_clear(&events);
  scanned_bytes = 0;
  *failure = 0;
  muted = true;
}

static void recall(void) {
  for (uint32_t slot = 0; slot < SLOTS; slot++)
    if (slots[slot].size > 0)
      add_event(KEPT, slot, 0, slots[slot].data, slots[slot].size);
  recall_sockets();
  recall_output();
  recall_machine();
}

static void carry_out(const struct agent_order *order) {
  switch (order->kind) {
  case COMMIT:
    if (order->id != 0)
      add_event(DONE, order->id, 0, failure, strlen(failure));
    *failure = 0;
    break;
  case RECALL:
    recall();
    break;
  case KEEP_SLOT:
    buffer_clear(&slots[order->id % SLOTS]);
    buffer_add(&slots[order->id % SLOTS], order->bytes, order->size);
    break;
  case SET_ALARM:
    is_alarm_due = false;
    stop_timer(&alarm_clock);
    if (order->value > 0)
      set_timer(&alarm_clock, order->value - now_ms());
    break;
  case WRITE ... SPLIT_NEXT_WRITES:
    order_socket(order);
    break;
  case ADD_NOTE ... FORGET_OUTPUT:
    order_output(order);
    break;
  case THAW:
    order_machine(order);
    muted = false;
    announce_room();
    break;
  case FREEZE:
    order_machine(order);
    drain_sockets();
    send_output();
    report();
    clear_stall_alarm();
    muted = true;
    break;
  default:
    order_machine(order);
  }
}

/* Returns the size of the record at `at`, or 0 if it is not whole yet. */
static size_t read_order(size_t at, struct agent_order *order) {
  if (orders.size - at < RECORD_HEADER_BYTES)
    return 0;
  const char *header = orders.data + at;
  *order = (struct agent_order){(uint8_t)header[0], get_32(header + 1), (long long)get_64(header + 5),
                                header + RECORD_HEADER_BYTES, get_32(header + 13)};
  return orders.size - at - RECORD_HEADER_BYTES < order->size ? 0 : RECORD_HEADER_BYTES + order->size;
}

void take_orders(const char *data, size_t size) {
  if (orders.size > MAX_COMMIT_BYTES)
    return;
  buffer_add(&orders, data, size);
  struct agent_order order;
  for (size_t length; (length = read_order(scanned_bytes, &order));) {
    scanned_bytes += length;
    if (order.kind != COMMIT)
      continue;
    for (size_t at = 0; at < scanned_bytes; at += length) {
      length = read_order(at, &order);
      carry_out(&order);
    }
    buffer_drop(&orders, scanned_bytes);
    scanned_bytes = 0;
  }
}
