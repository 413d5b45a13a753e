/* Keeps what the agent prints until the bus has it, and copies it to a file for programs in the guest. */
#include "agent.h"

/* Beyond this, the oldest output is dropped. */
#define MAX_KEPT_BYTES (256 * KIB)
#define PIECE_BYTES (16 * KIB)
/* The file is in memory, and so in every snapshot. */
#define ROTATE_BYTES (128 * KIB)

struct output {
  STAILQ_ENTRY(output) link;
  enum output_stream stream;
  long long offset;
  struct buffer bytes;
};

static STAILQ_HEAD(, output) pieces = STAILQ_HEAD_INITIALIZER(pieces);
static struct output *newest;
/* Offsets in all that has been written. */
static long long end, sent_end;
static size_t kept_bytes, file_bytes;
static bool is_told, is_line_open;
static const char *file;

void set_output_file(const char *path) { file = path; }

static void drop_oldest(void) {
  struct output *oldest = STAILQ_FIRST(&pieces);
  STAILQ_REMOVE_HEAD(&pieces, link);
  kept_bytes -= sizeof *oldest + oldest->bytes.size;
  note_memory_use(oldest->bytes.size);
  if (oldest == newest)
    newest = NULL;
  buffer_clear(&oldest->bytes);
  free(oldest);
}

/* The agent can remove or fill the folder. That costs it this file and nothing else. */
static void add_to_file(enum output_stream stream, const char *data, size_t size) {
  if (file_bytes > ROTATE_BYTES) {
    char older[256];
    snprintf(older, sizeof older, "%s.1", file);
    rename(file, older);
    file_bytes = 0;
  }
  int fd = open(file, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC, 0644);
  if (stream == NOTES && is_line_open)
    (void)write_all(fd, "\n", 1);
  (void)write_all(fd, data, size);
  close(fd);
  file_bytes += size;
  is_line_open = data[size - 1] != '\n';
}

void add_output(enum output_stream stream, const char *data, size_t size) {
  if (size == 0)
    return;
  add_to_file(stream, data, size);
  if (!newest || newest->stream != stream || stream == NOTES || newest->offset < sent_end ||
      newest->bytes.size >= PIECE_BYTES) {
    newest = allocate(sizeof *newest);
    newest->stream = stream;
    newest->offset = end;
    STAILQ_INSERT_TAIL(&pieces, newest, link);
    kept_bytes += sizeof *newest;
  }
  buffer_add(&newest->bytes, data, size);
  kept_bytes += size;
  end += (long long)size;
  while (kept_bytes > MAX_KEPT_BYTES && STAILQ_FIRST(&pieces) != newest)
    drop_oldest();
}

void send_output(void) {
  for (struct output *piece = STAILQ_FIRST(&pieces); piece; piece = STAILQ_NEXT(piece, link))
    if (piece->offset >= sent_end)
      add_event(OUTPUT, piece->stream, piece->offset, piece->bytes.data, piece->bytes.size);
  sent_end = end;
  is_told = false;
}

void report_output(void) {
  if (is_told || !newest || sent_end == end)
    return;
  add_event(HAS_OUTPUT, 0, 0, NULL, 0);
  is_told = true;
}

void recall_output(void) {
  sent_end = 0;
  is_told = false;
}

void order_output(const struct agent_order *order) {
  if (order->kind == ADD_NOTE)
    add_output(NOTES, order->bytes, order->size);
  else if (order->kind == READ_OUTPUT)
    send_output();
  else
    while (newest && (order->kind == FORGET_OUTPUT || STAILQ_FIRST(&pieces)->offset < order->value))
      drop_oldest();
  if (order->kind == FORGET_OUTPUT)
    end = sent_end = 0;
}
