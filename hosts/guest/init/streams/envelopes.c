/* The envelopes on the channel. See "Between the worker and the guest" in docs/tunnels.md. */
#include "tunnel.h"

#define LAST_BYTE ((char)0xA5)

void send_envelope_in_place(enum envelope_kind kind, uint64_t key, char *payload, size_t size) {
  char *header = payload - ENVELOPE_HEADER_BYTES;
  put_32(header, kind | (uint32_t)size << 8);
  memcpy(header + 4, &key, sizeof key);
  payload[size] = LAST_BYTE;
  write_channel(header, ENVELOPE_HEADER_BYTES + size + 1);
}

void send_envelope(enum envelope_kind kind, uint64_t key, const char *payload, size_t size) {
  char *envelope = resize(NULL, ENVELOPE_HEADER_BYTES + size + 1);
  if (size > 0)
    memcpy(envelope + ENVELOPE_HEADER_BYTES, payload, size);
  send_envelope_in_place(kind, key, envelope + ENVELOPE_HEADER_BYTES, size);
  free(envelope);
}

static void take_envelope(enum envelope_kind kind, uint64_t key, const char *payload, size_t size) {
  switch (kind) {
  case HELLO:
    clear_channel_backlog();
    reset_relay();
    send_envelope(HELLO, key, payload, size);
    break;
  case SUPERVISOR:
    take_orders(payload, size);
    break;
  case PACKET:
    receive_packet(key, payload, size);
    break;
  case START:
    start_tunnel(key);
    break;
  case DROP:
    drop_tunnel(key);
    break;
  case KEEP:
    keep_tunnels(payload, size / sizeof key);
    break;
  case DEFAULTS:
    set_defaults(payload, size);
    break;
  case NOTE:
    send_note(key);
    break;
  case CLEAR:
    clear_processes();
    break;
  }
}

size_t take_envelopes(const char *data, size_t size) {
  for (size_t at = 0;;) {
    while (at < size && data[at] == 0)
      at++;
    if (size - at < ENVELOPE_HEADER_BYTES)
      return at;
    size_t length = get_32(data + at) >> 8;
    if (length > MAX_PACKET_BYTES) {
      at++;
      continue;
    }
    if (size - at <= ENVELOPE_HEADER_BYTES + length)
      return at;
    const char *payload = data + at + ENVELOPE_HEADER_BYTES;
    if (payload[length] == LAST_BYTE)
      take_envelope((uint8_t)data[at], get_64(data + at + 4), payload, length);
    at += ENVELOPE_HEADER_BYTES + length + 1;
  }
}
