/* What every guest has, whatever its image. It is done here, where an image's links cannot lead to the host.
 */
#include "init.h"
#include <sys/stat.h>

/* Kept on the disk, so that a later boot leaves the user's own settings alone. */
#define PREPARED "/etc/.torpor"

static void make_folder(const char *path, mode_t mode) {
  if (mkdir(path, mode) == 0)
    chmod(path, mode);
}

static void replace_file(const char *path, const char *text) {
  unlink(path);
  int fd = must(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644), path);
  must(write_all(fd, text, strlen(text)), path);
  close(fd);
}

void prepare_root(void) {
  make_folder("/root", 0700);
  make_folder("/tmp", 01777);
  make_folder("/data", 0755);
  if (access(PREPARED, F_OK) == 0)
    return;
  make_folder("/etc", 0755);
  /* The gateway's forwarder. See hosts/drivers/network/addresses.ts. */
  replace_file("/etc/resolv.conf", "nameserver 192.0.0.131\n");
  replace_file("/etc/hosts", "127.0.0.1 localhost torpor\n::1 localhost\n");
  replace_file("/etc/hostname", "torpor\n");
  /* Node looks here from every folder. An image's own copy stays. */
  make_folder("/node_modules", 0755);
  if (symlink(SYSTEM "/torpor/node", "/node_modules/torpor") < 0 && errno != EEXIST)
    fail("/node_modules/torpor");
  replace_file(PREPARED, "");
}
