/* Reads an app's HTTP/1 response for torpor-http. */
#include "tools.h"
#include <ctype.h>

/* This is over the limit of an answer, which the supervisor enforces. */
#define MOST_BODY_BYTES (1024 * 1024)
/* The most lines that the heads of one response may have together, counting the interim ones. */
#define MOST_HEAD_LINES 1000
#define UNTIL_CLOSED (-1)

struct framing {
  long long length;
  bool is_chunked;
};

static char line[LINE_BYTES];
static long long body_bytes;

/* Reads a line without its end and its trailing spaces. What does not fit, such as a long cookie, is dropped.
 */
static bool read_line(FILE *from) {
  size_t size = 0;
  for (int byte; (byte = getc(from)) != '\n';) {
    if (byte == EOF)
      return false;
    if (size < sizeof line - 1)
      line[size++] = iscntrl(byte) ? ' ' : (char)byte;
  }
  while (size > 0 && line[size - 1] == ' ')
    size--;
  line[size] = '\0';
  return true;
}

/* Returns -1 unless `text` is a number that ends with the text or with one of `endings`. */
static long long number_in(const char *text, int base, const char *endings) {
  size_t digits = strspn(text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789");
  return digits > 0 && strchr(endings, text[digits]) ? strtoll(text, NULL, base) : -1;
}

static bool take_header(struct response *response, struct framing *framing) {
  const char *value;
  if ((value = header_value(line, "Content-Length"))) {
    long long length = number_in(value, 10, "");
    if (length < 0 || (framing->length != UNTIL_CLOSED && framing->length != length))
      return false;
    framing->length = length;
  } else if ((value = header_value(line, "Transfer-Encoding"))) {
    framing->is_chunked = true;
    return strcasecmp(value, "chunked") == 0;
  } else if ((value = header_value(line, "Content-Type"))) {
    snprintf(response->type, sizeof response->type, "%s", value);
  } else if ((value = header_value(line, "Location"))) {
    snprintf(response->location, sizeof response->location, "%s", value);
  } else if ((value = header_value(line, "Content-Encoding")) && strcasecmp(value, "identity") != 0) {
    snprintf(response->encoding, sizeof response->encoding, "%s", value);
  } else if ((value = header_value(line, "Retry-After"))) {
    long long seconds = number_in(value, 10, "");
    response->retry_after_s = seconds > INT32_MAX ? INT32_MAX : (int)seconds;
  }
  return true;
}

/* Skips interim responses, such as "103 Early Hints". */
static bool read_head(FILE *from, struct response *response, struct framing *framing) {
  for (int lines = 0; lines++ < MOST_HEAD_LINES;) {
    if (!read_line(from) || strncmp(line, "HTTP/1.", 7) != 0 || !isdigit((unsigned char)line[7]) ||
        line[8] != ' ')
      return false;
    long long status = number_in(line + 9, 10, " ");
    if (status < 100 || status > 999)
      return false;
    *response = (struct response){.status = (int)status, .retry_after_s = -1};
    *framing = (struct framing){.length = UNTIL_CLOSED};
    do {
      if (lines++ >= MOST_HEAD_LINES || !read_line(from) || !take_header(response, framing))
        return false;
    } while (line[0]);
    if (status >= 200)
      return true;
  }
  return false;
}

static bool copy_body(FILE *from, long long length, int body) {
  static char piece[65536];
  while (length != 0 && body_bytes < MOST_BODY_BYTES) {
    bool is_last = length != UNTIL_CLOSED && length < (long long)sizeof piece;
    size_t wanted = is_last ? (size_t)length : sizeof piece, size = fread(piece, 1, wanted, from);
    must(write_all(body, piece, size), "keep the response");
    body_bytes += (long long)size;
    if (size < wanted)
      return length == UNTIL_CLOSED && !ferror(from);
    if (length != UNTIL_CLOSED)
      length -= (long long)size;
  }
  return true;
}

/* The body is whole at its last chunk, so trailers are not read. */
static bool copy_chunks(FILE *from, int body) {
  for (;;) {
    long long size = read_line(from) ? number_in(line, 16, "; ") : -1;
    if (size <= 0)
      return size == 0;
    if (!copy_body(from, size, body))
      return false;
    if (body_bytes >= MOST_BODY_BYTES)
      return true;
    if (!read_line(from) || line[0])
      return false;
  }
}

bool read_response(FILE *from, struct response *response, int body) {
  struct framing framing;
  body_bytes = 0;
  if (!read_head(from, response, &framing))
    return false;
  if (response->status == 204 || response->status == 304)
    return true;
  response->is_unsized = !framing.is_chunked && framing.length == UNTIL_CLOSED;
  return framing.is_chunked ? copy_chunks(from, body) : copy_body(from, framing.length, body);
}
