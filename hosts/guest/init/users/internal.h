/* What the files of this folder share with each other, and with the boot and the agent's relay. */
#pragma once
#include "../users.h"

/* /proc shows only the user's processes. This one shows the whole guest. */
#define SYSTEM_PROC SYSTEM "/proc"
#define PROVIDED SYSTEM "/torpor"
#define USERS_MEMINFO "/run/.meminfo"
#define WORK "/sys/fs/cgroup/work"
/* An attribute of a cgroup's list of processes. The kernel does not count the guard's kills. */
#define KILLED_BY_GUARD "trusted.out_of_memory"

/* cgroups.c */
/* Returns the number after `key` in a file of counters, or -1. */
long long read_counter(int fd, const char *key);
void set_up_cgroups(void);
/* The cgroup's folder is named by this number. */
int cgroup_number(const struct cgroup *cgroup);
void limit_cgroups(int memory_mib);

/* namespace.c */
/* Starts this program in another role. Call it before `start_namespace`, to keep that from the user's reach.
 */
void start_role(char *role, int input);
void start_namespace(void);
void note_child_end(pid_t pid, int status);
/* Like fork, into the users' PID namespace. */
pid_t fork_as_user(void);
/* Both first replace a namespace that has ended. The cause is not known until the kernel has told it. */
enum shutdown { NOT_KNOWN, POWER_OFF, REBOOT };
int count_shutdowns(void);
enum shutdown last_shutdown(void);
_Noreturn void reap_orphans(void);

/* meminfo.c */
void start_meminfo(void);
_Noreturn void serve_meminfo(void);

/* memory-guard.c */
_Noreturn void guard_memory(void);

/* pipe-guard.c */
_Noreturn void guard_pipes(void);

/* account.c */
struct account {
  char name[256], home[1024];
  uid_t uid;
  gid_t gid;
};
bool find_account(const char *name, struct account *account);
/* With `can_return`, root stays the saved user, so that `become_root` works. */
int become(const struct account *account, bool can_return);
int become_root(void);

/* environment.c */
void set_environment(const struct fields *request, const struct fields *defaults, const struct account *user);

/* openssl.c. Returns the value for OPENSSL_CONF, given the user's own. Either can be NULL. */
const char *openssl_conf(const char *own);

/* long-script.c */
void shorten_script(char **argv);

/* launch.c */
_Noreturn void launch_agent(const struct fields *request);
