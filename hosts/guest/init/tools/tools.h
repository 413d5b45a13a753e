/* Declarations for torpor-each and torpor-http. Both run as the agent, and not in PID 1. */
#pragma once
#include "../init.h"

#define LINE_BYTES 16384

/* api.c */
/* Calls the supervisor. `body` is a file or -1, and `type` is its content type or NULL. */
FILE *call_supervisor(const char *method, const char *path, const char *id, int body, const char *type);
/* Posts to "/reply/" or "/fail/", waits until the outcome is stored, and closes `body`. */
void finish_message(const char *path, const char *id, int body, const char *type);
/* Returns a connection for `heard_cancel`, which reads the notices that have come and does not wait. */
int listen_for_cancels(void);
bool heard_cancel(int notices);
/* Returns the value if `line` is a header of that name, and otherwise NULL. */
const char *header_value(const char *line, const char *name);

/* http-app.c */
/* A dying app's connections close before its exit is seen. This is how long to wait for that exit. */
#define EXIT_WAIT_MS 1000

void start_app(char **argv);
/* Waits for `events` on `fd`, and returns those that came, or 0 once `limit_ms` has passed. -1 stands for no
 * file and for no limit. If the app ends and `fd` has no event, this process ends in the way that the app
 * did. */
short await_while_app_runs(int fd, short events, int limit_ms);
/* Call when a connection has closed. If a crash of the app has closed it, this process ends as the app did.
 */
void await_app_crash(void);
/* Returns a connection to the port, or -1 if nothing has listened there for `limit_ms`. */
int connect_to_app(int port, int limit_ms);

/* http-response.c */
struct response {
  int status, retry_after_s;
  /* The body had no length and no chunks, so it ended when the connection closed. */
  bool is_unsized;
  /* `type` goes into the head of a call, and the supervisor refuses a head of over 16 KiB. */
  char type[4096], location[512], encoding[64];
};

/* Reads a response, and writes its body to the file `body`. Stops once the body is larger than any answer
 * may be. Returns false if the response is cut short or is not HTTP/1. */
bool read_response(FILE *from, struct response *response, int body);
