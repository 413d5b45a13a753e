/*
 * torpor-http: starts an HTTP app, posts each message to it, and gives its response as the answer. It runs in
 * the agent's cgroup, so a snapshot holds it, the app and the connection between them at one instant. See "An
 * HTTP app as the agent" in docs/agents.md. sdk/node/http.ts does the same for `torpor try`.
 */
#include "tools.h"
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define PIECE_BYTES 65536
/* An app may close its port for this long, as a development server does when it reloads. */
#define REOPEN_MS 20000
#define FIRST_ACCEPT_MS 20000
#define USUAL_PAUSE_S 1
#define LONGEST_PAUSE_S 60
/* The supervisor redacts secrets and then shortens the text. A shorter excerpt could show half of a secret.
 */
#define EXCERPT_BYTES 10000

/* A sender's headers that start like this are not passed on. The host has already removed those that frame a
 * body. Some servers read "Torpor_Id" as "Torpor-Id". */
static const char *const DROPPED[] = {"Host:", "Expect:", "Accept-Encoding:", "Proxy:", "Proxy-", "Torpor_"};

static int port, notices;
static const char *path;

/* One attempt at a message. Its body is passed on in pieces, so a large one takes no memory here. */
struct exchange {
  char id[256];
  FILE *message;
  int app;
  struct buffer unsent;
  bool is_sent;
  /* The kernel reports a reset only once. If `send` has got it, `recv` shows a clean end. */
  bool is_reset;
};

static void add_text(struct buffer *to, const char *text) { buffer_add(to, text, strlen(text)); }

static bool is_dropped(const char *line) {
  for (size_t i = 0; i < sizeof DROPPED / sizeof *DROPPED; i++)
    if (strncasecmp(line, DROPPED[i], strlen(DROPPED[i])) == 0)
      return true;
  return false;
}

/* Waits for a message, and makes the request's head. The supervisor's own headers give the body's length, and
 * say "Connection: close". */
static void take_message(struct exchange *exchange) {
  static char line[LINE_BYTES];
  exchange->message = call_supervisor("GET", "/next", "", -1, NULL);
  await_while_app_runs(fileno(exchange->message), POLLIN, -1);
  snprintf(line, sizeof line, "POST %s HTTP/1.1\r\nHost: localhost:%d\r\nAccept-Encoding: identity\r\n", path,
           port);
  add_text(&exchange->unsent, line);
  bool has_status = fgets(line, sizeof line, exchange->message);
  while (has_status && fgets(line, sizeof line, exchange->message) && line[0] != '\r') {
    const char *id = header_value(line, "Torpor-Id");
    if (id)
      snprintf(exchange->id, sizeof exchange->id, "%.*s", (int)strcspn(id, "\r\n"), id);
    if (!is_dropped(line))
      add_text(&exchange->unsent, line);
  }
  if (!exchange->id[0])
    errno = ECONNRESET, fail("GET /next");
  add_text(&exchange->unsent, "\r\n");
}

/* An app may refuse a request without reading all of it. Its response then says why. */
static void send_piece(struct exchange *exchange) {
  struct buffer *unsent = &exchange->unsent;
  if (unsent->size < PIECE_BYTES)
    unsent->size += fread(buffer_reserve(unsent, PIECE_BYTES), 1, PIECE_BYTES, exchange->message);
  if (ferror(exchange->message))
    fail("read the message");
  ssize_t size = send(exchange->app, unsent->data, unsent->size, MSG_DONTWAIT);
  if (size >= 0)
    buffer_drop(unsent, (size_t)size);
  exchange->is_reset |= size < 0 && errno == ECONNRESET;
  exchange->is_sent = size < 0 ? errno != EAGAIN : unsent->size == 0 && feof(exchange->message);
}

/* Reads from the app, and sends the request meanwhile, because an app may write before it has read it all. */
static ssize_t receive(void *cookie, char *data, size_t size) {
  struct exchange *exchange = cookie;
  while (await_while_app_runs(exchange->app, exchange->is_sent ? POLLIN : POLLIN | POLLOUT, -1) == POLLOUT)
    send_piece(exchange);
  ssize_t received = recv(exchange->app, data, size, 0);
  return received == 0 && exchange->is_reset ? -1 : received;
}

/* Returns whether a whole response came. A cancel does not end the request: the app would go on working on
 * it, unseen, beside the next message. The supervisor restarts an app that takes too long after a cancel. */
static bool post(struct exchange *exchange, struct response *response, int body) {
  exchange->app = connect_to_app(port, REOPEN_MS);
  if (exchange->app < 0) {
    fprintf(stderr, "torpor: the app has not listened on port %d for %d s\n", port, REOPEN_MS / 1000);
    _exit(1);
  }
  FILE *from = fopencookie(exchange, "r", (cookie_io_functions_t){.read = receive});
  bool is_whole = read_response(from, response, body);
  /* A crash looks like the end of a body that has no size. */
  if (is_whole && response->is_unsized)
    await_app_crash();
  /* An app may respond first, and read the rest of the request afterwards. */
  while (is_whole && response->status < 300 && !exchange->is_sent) {
    await_while_app_runs(exchange->app, POLLOUT, -1);
    send_piece(exchange);
  }
  fclose(from);
  close(exchange->app);
  fclose(exchange->message);
  buffer_clear(&exchange->unsent);
  return is_whole;
}

/* The supervisor retries a failed message at once, so a busy app's pause comes before the failure is
 * reported. */
static void pause_for(const struct response *response) {
  int seconds = response->retry_after_s < 0 ? USUAL_PAUSE_S : response->retry_after_s;
  for (int i = 0; i < seconds && i < LONGEST_PAUSE_S && !heard_cancel(notices); i++)
    await_while_app_runs(notices, POLLIN, 1000);
}

/* Writes why the message has failed to the file `reason`, and returns whether to try it again. */
static bool explain(const struct response *response, int body, int reason) {
  int status = response->status;
  dprintf(reason, "The app answered POST %s with %d", path, status);
  if (status < 300) {
    dprintf(reason, " in the encoding \"%s\". Have it obey \"Accept-Encoding: identity\".",
            response->encoding);
  } else if (status < 400) {
    dprintf(reason, ", a redirect to \"%s\". Redirects are not followed, so check \"http.path\".",
            response->location);
  } else {
    char excerpt[EXCERPT_BYTES];
    ssize_t size = response->encoding[0] ? 0 : pread(body, excerpt, sizeof excerpt, 0);
    dprintf(reason, "%s %.*s", size > 0 ? ":" : ".", size > 0 ? (int)size : 0, excerpt);
  }
  return status >= 500 || status == 408 || status == 429;
}

static void serve_message(void) {
  static struct response response;
  struct exchange exchange = {0};
  /* The notices that have come so far are about earlier messages. */
  heard_cancel(notices);
  take_message(&exchange);
  int body = must(memfd_create("answer", MFD_CLOEXEC), "memfd");
  bool is_whole = post(&exchange, &response, body), may_retry = true;
  if (is_whole && response.status < 300 && !response.encoding[0]) {
    finish_message("/reply/", exchange.id, body, response.type[0] ? response.type : NULL);
    return;
  }
  int reason = must(memfd_create("reason", MFD_CLOEXEC), "memfd");
  if (is_whole) {
    may_retry = explain(&response, body, reason);
    if (response.status == 429 || response.status == 503)
      pause_for(&response);
  } else {
    await_while_app_runs(-1, 0, EXIT_WAIT_MS);
    dprintf(reason, "The app gave no whole HTTP response to POST %s. See \"torpor vm logs\".", path);
  }
  close(body);
  char target[sizeof exchange.id + 16];
  snprintf(target, sizeof target, "%s?retry=%s", exchange.id, may_retry ? "true" : "false");
  finish_message("/fail/", target, reason, NULL);
}

/* A server such as gunicorn opens its port first, and then loads the app, which may fail. It closes a
 * connection that has no request only once it serves. The wait has a limit, in case a server never does that.
 */
static void await_serving(void) {
  int app = connect_to_app(port, -1);
  shutdown(app, SHUT_WR);
  /* A server that gives up resets the connections that it has not accepted, and exits. */
  if (await_while_app_runs(app, POLLIN, FIRST_ACCEPT_MS) & POLLERR)
    await_while_app_runs(-1, 0, EXIT_WAIT_MS);
  close(app);
}

int post_each_message(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: torpor-http PORT PATH COMMAND [ARGUMENT...]\n");
    return 2;
  }
  port = atoi(argv[0]);
  path = argv[1];
  start_app(argv + 2);
  signal(SIGPIPE, SIG_IGN);
  notices = listen_for_cancels();
  /* The host takes the first call of GET /next to mean that the agent is ready, and limits the wait for it.
   */
  await_serving();
  for (;;) {
    /* If the app has ended after its last answer, the next message is left for its successor. */
    await_while_app_runs(-1, 0, 0);
    serve_message();
  }
}
