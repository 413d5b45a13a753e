/* The layers under a stream: the channel, its envelopes, and each tunnel's numbered frames. */
#pragma once
#include "loop.h"

#define ENVELOPE_HEADER_BYTES 12
#define PACKET_HEADER_BYTES 12
#define FRAME_HEADER_BYTES 8
#define MAX_PACKET_BYTES (132 * KIB)
#define MAX_PAYLOAD_BYTES (128 * KIB)
#define TUNNEL_VERSION 1

enum envelope_kind { HELLO = 1, SUPERVISOR, PACKET, START, DROP, KEEP, DEFAULTS, NOTE, CLEAR };
enum packet_flag { FLAG_RESEND = 1, FLAG_POLL = 2, ALL_FLAGS = 15 };
enum frame_type {
  FRAME_OPEN = 1,
  FRAME_MORE,
  FRAME_DATA,
  FRAME_STDERR,
  FRAME_END,
  FRAME_WINDOW,
  FRAME_INFO,
  FRAME_CLOSE,
  FRAME_CONTROL,
  FRAME_NOTE
};

/* Numbers on the wire are little-endian, as this CPU's are. A byte and a 3-byte number share 32 bits. */
static inline uint32_t get_32(const char *from) {
  uint32_t number;
  memcpy(&number, from, sizeof number);
  return number;
}
static inline uint64_t get_64(const char *from) { return get_32(from) | (uint64_t)get_32(from + 4) << 32; }
static inline void put_32(char *to, uint32_t number) { memcpy(to, &number, sizeof number); }

/* channel.c */
void start_channel(int device, int listener);
void write_channel(const char *data, size_t size);
/* How many bytes wait for the host to take them. */
size_t channel_backlog(void);
void clear_channel_backlog(void);

/* agent/relay.c. The supervisor's orders and events go ahead of all tunnels. */
void take_orders(const char *data, size_t size);
void flush_events(void);
/* For a new connection: drops what is half sent in either direction. */
void reset_relay(void);

/* envelopes.c */
/* Acts on each whole envelope, and returns how many bytes it is done with. */
size_t take_envelopes(const char *data, size_t size);
void send_envelope(enum envelope_kind kind, uint64_t key, const char *payload, size_t size);
/* The same without a copy. There must be room for the header before `payload`, and for a byte after it. */
void send_envelope_in_place(enum envelope_kind kind, uint64_t key, char *payload, size_t size);

/* A frame that is kept until it is acknowledged. It has room around it to be sent as a packet of its own. */
struct frame {
  struct frame *next;
  size_t size;
  char bytes[];
};

struct tunnel {
  uint64_t key;
  LIST_ENTRY(tunnel) link;
  /* Receiving. `request` has the `more` frames so far. */
  uint32_t expected, last_stream;
  bool has_asked_to_resend;
  size_t owed_bytes;
  struct buffer request, note;
  /* Sending. `base` is the number of `oldest`, and `next_to_send` that of `unsent`. */
  struct frame *oldest, *unsent, *newest;
  uint32_t base, next_to_send, frame_count, due_flags;
  size_t kept_bytes, kept_control_bytes;
  bool is_due;
  TAILQ_ENTRY(tunnel) due_link;
  struct timer delay;
};

/* tunnels.c */
void start_tunnel(uint64_t key);
void receive_packet(uint64_t key, const char *packet, size_t size);
void send_note(uint64_t key);
void drop_tunnel(uint64_t key);
void keep_tunnels(const char *keys, size_t count);

/* sending.c */
struct frame *new_frame(size_t most_payload_bytes);
char *payload_of(struct frame *frame);
/* Takes over the frame. It leaves with the tunnel's next packet. */
void push_frame(struct tunnel *tunnel, struct frame *frame, uint32_t stream, enum frame_type type,
                size_t size);
/* These ask for a packet, even an empty one: at the end of this turn, or within a few milliseconds. */
void send_now(struct tunnel *tunnel);
void send_soon(struct tunnel *tunnel);
void send_again(struct tunnel *tunnel);
/* Returns false if `ack` is past the frames that exist. */
bool release_frames(struct tunnel *tunnel, uint32_t ack);
void stop_sending(struct tunnel *tunnel);
/* How much the tunnel may leave unacknowledged before its streams wait. */
size_t most_kept_bytes(void);
/* Whether it makes the guest keep too many of the frames that no window holds back. */
bool is_hoarding(const struct tunnel *tunnel);
void flush_tunnels(void);

/* streams.c */
/* Returns NULL, or how the frame breaks the protocol. */
const char *receive_frame(struct tunnel *tunnel, uint32_t id, enum frame_type type, const char *payload,
                          size_t size);
void drop_streams(struct tunnel *tunnel);

/* calls.c */
void set_defaults(const char *fields, size_t size);

/* processes/background.c */
void clear_processes(void);
