/* The files that tell the agent about its VM. */
#include "../init.h"
#include "agent.h"
#include <dirent.h>
#include <sys/stat.h>

#define NEXT RUN_FOLDER "/.next"
#define GENERATION RUN_FOLDER "/generation"
#define SECRETS_FOLDER RUN_FOLDER "/secrets"

static int restores_file;
/* From a freeze until the thaw: a copy of the generation's file, which no process can have open. */
static int generation_file = -1;
static bool is_generation_private;
static char token[65];
static bool has_secrets;

/* By rename, so that a process frozen in the middle of a read sees one whole value. */
static int try_replace(const char *path, const struct field *value) {
  int fd = open(NEXT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (fd < 0)
    return -1;
  int result = write_all(fd, value->value, value->size), error = errno;
  close(fd);
  errno = error;
  return result < 0 ? -1 : rename(NEXT, path);
}

/* The second try has more room, as the user's programs may have filled the folder. */
static void replace(const char *path, const struct field *value) {
  if (!value || try_replace(path, value) == 0)
    return;
  widen_run_folder(true);
  remove(NEXT);
  if (strncmp(path, SECRETS_FOLDER, strlen(SECRETS_FOLDER)) == 0)
    mkdir(SECRETS_FOLDER, 0755);
  if (try_replace(path, value) < 0)
    note_failure("write to " RUN_FOLDER);
  widen_run_folder(false);
}

/* Processes map this number, to learn at each draw whether their generators were cloned. So it is written in
 * place: a mapping would not follow a rename. */
static void count_restore(void) {
  static int32_t count;
  count++;
  (void)!pwrite(restores_file, &count, sizeof count, 0);
}

void start_run_folder(void) {
  restores_file = must(open(RUN_FOLDER "/restores", O_WRONLY | O_CREAT | O_CLOEXEC, 0644), "restores");
  count_restore();
}

/* Returns whether `text` differs from what `known` had, and stores it there. */
static bool is_news(char known[static 65], const char *text) {
  if (!text || strncmp(known, text, 64) == 0)
    return false;
  snprintf(known, 65, "%s", text);
  return true;
}

/* To make and rename a file would be a quarter of an emulated handshake. So that is done before the snapshot.
 */
void renew_generation_file(void) {
  close(generation_file);
  generation_file = try_replace(GENERATION, &(struct field){.value = token, .size = strlen(token)}) < 0
                        ? -1
                        : open(GENERATION, O_WRONLY | O_CLOEXEC);
  is_generation_private = generation_file >= 0;
}

void share_generation_file(void) { is_generation_private = false; }

void write_generation(const struct fields *announcement) {
  static char name[65], machine_id[65];
  count_restore();
  size_t size = strlen(token);
  is_news(token, text_field(announcement, "token"));
  if (!is_generation_private || strlen(token) != size || pwrite(generation_file, token, size, 0) < 0)
    replace(GENERATION, find_field(announcement, "token"));
  if (is_news(name, text_field(announcement, "name")))
    replace(RUN_FOLDER "/name", find_field(announcement, "name"));
  if (!is_news(machine_id, text_field(announcement, "machineId")) || set_identity(name, machine_id) == 0)
    return;
  widen_run_folder(true);
  if (set_identity(name, machine_id) < 0)
    note_failure("write to " RUN_FOLDER);
  widen_run_folder(false);
}

static bool is_named(const struct fields *secrets, const char *name) {
  for (size_t i = 0; i < secrets->count; i++)
    if (strcmp(secrets->items[i].key, "input") != 0 && strcmp(secrets->items[i].value, name) == 0)
      return true;
  return false;
}

/* The fields are each `name`, then each value as an `input`, and the names to `keep`. */
void write_secrets(const struct fields *secrets) {
  DIR *folder = has_secrets ? opendir(SECRETS_FOLDER) : NULL;
  for (struct dirent *entry; folder && (entry = readdir(folder));)
    if (!is_named(secrets, entry->d_name))
      unlinkat(dirfd(folder), entry->d_name, 0);
  if (folder)
    closedir(folder);
  has_secrets = secrets->count > 0;
  size_t count = 0;
  while (count < secrets->count && strcmp(secrets->items[count].key, "name") == 0)
    count++;
  for (size_t i = 0; i < count && count + i < secrets->count; i++) {
    char path[160];
    snprintf(path, sizeof path, SECRETS_FOLDER "/%s", secrets->items[i].value);
    replace(path, &secrets->items[count + i]);
  }
}
