/*
 * Feeds damaged envelopes, packets, frames and fields to the guest's parsers: `fuzz FIRST_SEED ROUNDS`. Each
 * round has a seed of its own. The calls and the channel are stubs, so no input can run a command or touch a
 * file.
 */
#include "../../../../hosts/guest/init/streams/stream.h"
#include <assert.h>
#include <sanitizer/common_interface_defs.h>
#include <signal.h>

#define TUNNELS 3
#define ENVELOPES_PER_ROUND 60

static uint64_t seed, state;
static size_t open_calls, calls, drops;
/* What a client would know of each tunnel. Without it, few packets would get past the first checks. */
static struct { uint32_t ack, next, last_stream; } clients[TUNNELS];

/* This is SplitMix64. */
static uint32_t below(size_t limit) {
  uint64_t mixed = state += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
  return (uint32_t)((mixed ^ mixed >> 31) % limit);
}

static void read_fields(const struct fields *fields) {
  for (size_t i = 0; i < fields->count; i++) {
    assert(fields->items[i].value[fields->items[i].size] == '\0');
    number_field(fields, fields->items[i].key, 0);
  }
  free(list_field(fields, "arg"));
}

static void advance(void *stream) {
  static const char output[40000];
  grant_window(stream);
  if (has_room(stream))
    send_data(stream, FRAME_DATA, output, below(sizeof output));
  if (below(8) == 0)
    close_stream(stream, &(struct buffer){0});
}

static void control(void *stream, const struct fields *fields) { (void)stream, read_fields(fields); }
static void release(void *stream) { (void)stream, open_calls--; }

void start_call(struct stream *stream, const struct fields *request) {
  static const struct call_kind kind = {advance, control, release};
  read_fields(request);
  calls++;
  open_calls++;
  serve_stream(stream, &kind, stream, NULL);
}

void set_defaults(const char *fields, size_t size) { free(parse_fields(fields, size)); }
void clear_processes(void) {}
void take_orders(const char *data, size_t size) { (void)data, (void)size; }
void reset_relay(void) {}
size_t channel_backlog(void) { return 0; }
void clear_channel_backlog(void) {}

/* Whatever comes in, all that goes out must be well formed. */
void write_channel(const char *data, size_t size) {
  size_t length = get_32(data) >> 8;
  assert(length <= MAX_PACKET_BYTES && size == ENVELOPE_HEADER_BYTES + length + 1);
  assert(data[size - 1] == (char)0xA5);
  uint64_t key = get_64(data + 4);
  drops += data[0] == DROP;
  if (data[0] != PACKET || key >= TUNNELS)
    return;
  const char *packet = data + ENVELOPE_HEADER_BYTES;
  clients[key].next = get_32(packet + 4);
  clients[key].ack = get_32(packet + 8);
  size_t at = PACKET_HEADER_BYTES;
  for (; at < length; clients[key].ack++)
    at += FRAME_HEADER_BYTES + (get_32(packet + at + 4) >> 8);
  assert(at == length);
}

static void add_32(struct buffer *to, size_t number) { buffer_add(to, &(uint32_t){(uint32_t)number}, 4); }

static void add_filler(struct buffer *to, size_t size) {
  memset(buffer_reserve(to, size), (int)below(256), size);
  to->size += size;
}

/* Each layer is damaged before the next wraps it, so that the damage reaches that layer's parser. */
static void damage(struct buffer *bytes) {
  static const uint32_t edges[] = {0, 1, 0x7F, 0xFF, 0xFFFF, 0x20000, 0x21000, 0x7FFFFFFF, 0x80000000, ~0U};
  while (bytes->size > 0 && below(30) == 0) {
    size_t at = below(smaller(bytes->size, below(2) ? 32 : SIZE_MAX));
    uint32_t edge = edges[below(sizeof edges / sizeof *edges)] << 8 * below(2), kind = below(4);
    if (kind == 0)
      bytes->data[at] ^= (char)(1 << below(8));
    else if (kind == 1)
      memcpy(bytes->data + at, &edge, smaller(sizeof edge, bytes->size - at));
    else if (kind == 2)
      bytes->size = at;
    else
      add_filler(bytes, below(20));
  }
}

static void wrap(struct buffer *outer, struct buffer *inner) {
  buffer_add(outer, inner->data, inner->size);
  buffer_clear(inner);
}

static void make_fields(struct buffer *fields) {
  static const char *texts[] = {"op", "arg", "input", "tool", "signal", "", "-1", "99999999999999999999"};
  for (uint32_t count = below(5); count > 0; count--) {
    const char *key = texts[below(6)];
    put_text(fields, key, texts[below(8)]);
  }
}

static void add_frame(struct buffer *packet, uint32_t key) {
  static const uint8_t types[] = {FRAME_OPEN,  FRAME_OPEN,    FRAME_OPEN,   FRAME_MORE,
                                  FRAME_DATA,  FRAME_DATA,    FRAME_WINDOW, FRAME_END,
                                  FRAME_CLOSE, FRAME_CONTROL, FRAME_NOTE};
  uint8_t type = types[below(sizeof types)];
  struct buffer payload = {0};
  if (type == FRAME_DATA) {
    add_filler(&payload, below(below(20) ? 8 * KIB : MAX_PAYLOAD_BYTES + 2));
  } else if (type == FRAME_WINDOW) {
    add_32(&payload, below(4 * MIB));
    add_32(&payload, 0);
  } else if (type != FRAME_END) {
    make_fields(&payload);
  }
  damage(&payload);
  uint32_t *last = &clients[key].last_stream;
  add_32(packet, type == FRAME_OPEN ? ++*last : type == FRAME_MORE ? *last + 1 : *last - below(2));
  add_32(packet, type | payload.size << 8);
  wrap(packet, &payload);
}

static void make_envelope(struct buffer *envelope) {
  uint32_t key = below(TUNNELS), kind = below(3) ? PACKET : below(2) ? START : 1 + below(CLEAR + 1);
  struct buffer payload = {0};
  if (kind == PACKET) {
    add_32(&payload, TUNNEL_VERSION | (below(4) ? FLAG_POLL : below(16)) << 8);
    add_32(&payload, clients[key].ack - below(3));
    add_32(&payload, clients[key].next + (below(8) ? 0 : below(5) - 2));
    for (uint32_t count = below(5); count > 0; count--)
      add_frame(&payload, key);
  } else {
    make_fields(&payload);
  }
  damage(&payload);
  add_32(envelope, kind | payload.size << 8);
  add_32(envelope, key);
  add_32(envelope, 0);
  wrap(envelope, &payload);
  buffer_add(envelope, "\xA5", 1);
  damage(envelope);
}

/* The parser gets a copy of the exact size, so that the sanitizer sees a read of even one byte too many. */
static void feed(struct buffer *unread) {
  char *exact = memcpy(resize(NULL, unread->size), unread->data, unread->size);
  size_t taken = take_envelopes(exact, unread->size);
  assert(taken <= unread->size && unread->size - taken <= ENVELOPE_HEADER_BYTES + MAX_PACKET_BYTES);
  buffer_drop(unread, taken);
  free(exact);
  run_tasks();
  flush_tunnels();
}

static void play_round(void) {
  struct buffer unread = {0};
  memset(clients, 0, sizeof clients);
  for (int i = 0; i < ENVELOPES_PER_ROUND; i++) {
    struct buffer envelope = {0};
    make_envelope(&envelope);
    while (envelope.size > 0) {
      size_t size = below(4) ? envelope.size : 1 + below(envelope.size);
      buffer_add(&unread, envelope.data, size);
      buffer_drop(&envelope, size);
      feed(&unread);
    }
    buffer_clear(&envelope);
    /* A new connection ends an envelope that has been cut. */
    if (below(2))
      buffer_clear(&unread);
  }
  buffer_clear(&unread);
  keep_tunnels(NULL, 0);
  assert(open_calls == 0);
}

static void print_seed(void) { fprintf(stderr, "The fuzzer failed at the seed %lu.\n", seed); }

static void on_abort(int signal_number) { (void)signal_number, print_seed(), _exit(1); }

int main(int argc, char **argv) {
  assert(argc == 3);
  __sanitizer_set_death_callback(print_seed);
  signal(SIGABRT, on_abort);
  seed = strtoull(argv[1], NULL, 10);
  for (int rounds = atoi(argv[2]); rounds > 0; rounds--, seed++) {
    state = seed;
    play_round();
  }
  printf("{\"calls\":%zu,\"drops\":%zu}\n", calls, drops);
}
