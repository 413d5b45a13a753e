/* A small client of the agent's HTTP interface. It speaks HTTP/1.0, where a response ends with its
 * connection.
 */
#include "tools.h"
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/un.h>

FILE *call_supervisor(const char *method, const char *path, const char *id, int body, const char *type) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s/api.sock", getenv("TORPOR_RUN") ?: "/run/torpor");
  int fd = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  must(connect(fd, (struct sockaddr *)&address, sizeof address), address.sun_path);
  off_t size = body < 0 ? 0 : lseek(body, 0, SEEK_END), sent = 0;
  dprintf(fd, "%s %s%s HTTP/1.0\r\nContent-Length: %lld\r\n%s%s%s\r\n", method, path, id, (long long)size,
          type ? "Content-Type: " : "", type ?: "", type ? "\r\n" : "");
  /* The supervisor does not read a body that is too large. It fails the message, and closes the connection.
   */
  while (sent < size && sendfile(fd, body, &sent, (size_t)(size - sent)) > 0)
    continue;
  return fdopen(fd, "r");
}

void finish_message(const char *path, const char *id, int body, const char *type) {
  FILE *response = call_supervisor("POST", path, id, body, type);
  while (fgetc(response) != EOF)
    continue;
  fclose(response);
  close(body);
}

int listen_for_cancels(void) {
  return fileno(call_supervisor("GET", "/lifecycle?ack=false&only=cancel", "", -1, NULL));
}

bool heard_cancel(int notices) {
  static char text[LINE_BYTES];
  bool heard = false;
  for (ssize_t size; (size = recv(notices, text, sizeof text - 1, MSG_DONTWAIT)) >= 0;) {
    if (size == 0)
      errno = ECONNRESET, fail("GET /lifecycle");
    text[size] = '\0';
    heard |= strstr(text, "\"type\":\"cancel\"") != NULL;
  }
  return heard;
}

const char *header_value(const char *line, const char *name) {
  size_t size = strlen(name);
  if (strncasecmp(line, name, size) != 0 || line[size] != ':')
    return NULL;
  return line + size + 1 + strspn(line + size + 1, " \t");
}
