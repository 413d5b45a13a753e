/*
 * Writes to one of the agent's connections. After a restore, an event loop can read a message or a notice
 * before it learns that its TCP connections have ended, and would then use a dead one. So the first byte can
 * be sent alone, and the rest once that is read. A loop that has read the byte has polled since the restore,
 * and handles that poll's socket errors before it polls again.
 */
#include "agent.h"
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

struct piece {
  struct piece *next;
  size_t size, written;
  bool is_urgent;
  char bytes[];
};

void add_to_outflow(struct outflow *outflow, const char *data, size_t size, bool is_urgent) {
  if (size == 0)
    return;
  struct piece *piece = resize(NULL, sizeof *piece + size);
  *piece = (struct piece){.size = size, .is_urgent = is_urgent};
  memcpy(piece->bytes, data, size);
  move_outflow(&(struct outflow){.first = piece, .last = piece, .size = size}, outflow);
}

void move_outflow(struct outflow *from, struct outflow *to) {
  if (!from->first)
    return;
  *(to->first ? &to->last->next : &to->first) = from->first;
  to->last = from->last;
  to->size += from->size;
  *from = (struct outflow){0};
}

static void drop_first(struct outflow *outflow) {
  struct piece *piece = outflow->first;
  outflow->first = piece->next;
  outflow->size -= piece->size;
  note_memory_use(piece->size);
  free(piece);
}

void clear_outflow(struct outflow *outflow) {
  while (outflow->first)
    drop_first(outflow);
}

/* Each read by the peer is an EPOLLOUT. While the kernel reports that, it still counts one byte. */
static bool has_unread(struct watch *watch) {
  int queued = 0;
  bool is_unread = ioctl(watch->fd, SIOCOUTQ, &queued) == 0 && queued > 1 && poll_watch(watch, EPOLLOUT);
  watch->is_writable = !is_unread;
  return is_unread;
}

bool flush_outflow(struct outflow *outflow, struct watch *watch) {
  for (struct piece *piece; (piece = outflow->first);) {
    if (outflow->awaits_read && has_unread(watch))
      return true;
    outflow->awaits_read = false;
    bool is_alone = outflow->is_split_due && !piece->is_urgent;
    ssize_t written =
        write_watch(watch, piece->bytes + piece->written, is_alone ? 1 : piece->size - piece->written);
    if (written <= 0)
      return written == 0;
    if (is_alone) {
      outflow->is_split_due = false;
      outflow->awaits_read = true;
    }
    if ((piece->written += (size_t)written) == piece->size)
      drop_first(outflow);
  }
  return true;
}
