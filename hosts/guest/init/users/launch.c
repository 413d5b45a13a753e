/* Turns a process into a program of the user's, or readies it for a file call. */
#include "internal.h"
#include <signal.h>
#include <sys/stat.h>

/* When memory runs out, the kernel kills commands first, then the agent, and never PID 1. */
#define COMMAND_OOM_SCORE "1000"
#define AGENT_OOM_SCORE "0"

#define CANNOT_RUN 126
#define NOT_FOUND 127

/* The current file call has a user. */
static bool is_other_user;

/* Root may have unmounted /proc, and commands must still start. */
static void set_oom_score(const char *score) {
  int fd = open(SYSTEM_PROC "/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  (void)write_all(fd, score, strlen(score));
  close(fd);
}

/* An empty value counts as none. */
static const char *setting(const struct fields *fields, const char *key) {
  const char *value = fields ? text_field(fields, key) : NULL;
  return value && *value ? value : NULL;
}

/* A user whose home is missing starts in "/". */
static int enter_folder(const char *cwd, const char *home) {
  if (cwd && *cwd == '/')
    return chdir(cwd);
  if (!cwd && chdir(home) == 0)
    return 0;
  return chdir("/") < 0 ? -1 : cwd ? chdir(cwd) : 0;
}

const char *prepare_file_call(const struct fields *request, const struct fields *defaults,
                              struct buffer *result) {
  static struct account user;
  static bool has_score;
  if (!has_score)
    set_oom_score(COMMAND_OOM_SCORE);
  has_score = true;
  const char *name = setting(request, "user"), *cwd = setting(defaults, "cwd");
  is_other_user = name;
  if (name && !find_account(name, &user))
    return put_failure(result, ENOENT, "user", name), NULL;
  if (name && become(&user, true) < 0)
    return put_failure(result, errno, "user", name), NULL;
  const char *home = name ? user.home : "/root";
  if (enter_folder(cwd, home) < 0)
    return put_failure(result, errno, "cwd", cwd ? cwd : "/"), NULL;
  return home;
}

void finish_file_call(void) {
  if (is_other_user)
    must(become_root(), "become root");
  is_other_user = false;
}

static _Noreturn void give_up(const char *verb, const char *name, int code) {
  dprintf(2, "torpor: cannot %s %s: %s\n", verb, name, strerror(errno));
  _exit(code);
}

/* The user must own the standard streams, or the program could not open /dev/stdout. */
static int hand_over_streams(uid_t uid) {
  for (int fd = 0; fd < 3; fd++) {
    struct stat stream;
    bool is_shared_device = fstat(fd, &stream) == 0 && S_ISCHR(stream.st_mode) && !isatty(fd);
    if (!is_shared_device && fchown(fd, uid, (gid_t)-1) < 0)
      return -1;
  }
  return 0;
}

static _Noreturn void run(const struct fields *request, const struct fields *defaults,
                          const char *oom_score) {
  set_oom_score(oom_score);
  close_range(3, ~0U, 0);
  sigset_t none;
  sigemptyset(&none);
  signal(SIGPIPE, SIG_DFL);
  sigprocmask(SIG_SETMASK, &none, NULL);

  struct account user;
  const char *name = setting(request, "user"), *cwd = setting(request, "cwd");
  if (name && !find_account(name, &user)) {
    dprintf(2, "torpor: there is no user %s in /etc/passwd\n", name);
    _exit(CANNOT_RUN);
  }
  set_environment(request, defaults, name ? &user : NULL);
  if (name && (hand_over_streams(user.uid) < 0 || become(&user, false) < 0))
    give_up("become", name, CANNOT_RUN);
  if (!find_field(request, "cwd"))
    cwd = setting(defaults, "cwd");
  if (enter_folder(cwd, name ? user.home : "/root") < 0)
    give_up("enter", cwd ? cwd : "/", CANNOT_RUN);

  char **argv = list_field(request, "arg");
  if (!argv[0])
    errno = EINVAL, give_up("run", "an empty command", CANNOT_RUN);
  shorten_script(argv);
  execvp(argv[0], argv);
  give_up("run", argv[0], errno == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

_Noreturn void launch(const struct fields *request, const struct fields *defaults) {
  run(request, defaults, COMMAND_OOM_SCORE);
}

_Noreturn void launch_agent(const struct fields *request) { run(request, NULL, AGENT_OOM_SCORE); }
