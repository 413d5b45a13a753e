/*
 * The few things in a guest that Node cannot do. One static program has three roles:
 *
 *   (as PID 1)                     mount the disks, start the supervisor and serve it
 *   init enter CGROUP CWD ARGV...  run a program of the user's in its cgroup and root
 *   init tsc                       on the host: print the time stamp counter's rate in kHz
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/random.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#define SYSTEM "/run/system"
#define CHANNEL_FD 3
#define SERVICE_FD 4
#define ENTROPY_BYTES 32
#define DEVICE_WAIT_STEPS 3000

static pid_t supervisor;

/* A restart ends the VMM process, which is how the host learns that the guest is gone. */
static _Noreturn void fail(const char *step) {
  fprintf(stderr, "torpor init: %s: %s\n", step, strerror(errno));
  if (getpid() == 1)
    reboot(RB_AUTOBOOT);
  _exit(125);
}

static int must(int result, const char *step) {
  if (result < 0)
    fail(step);
  return result;
}

static int write_all(int fd, const char *data, size_t size) {
  while (size > 0) {
    ssize_t written = write(fd, data, size);
    if (written < 0)
      return -1;
    data += written;
    size -= (size_t)written;
  }
  return 0;
}

static void write_file(const char *path, const char *text) {
  int fd = must(open(path, O_WRONLY | O_CLOEXEC), path);
  must(write_all(fd, text, strlen(text)), path);
  close(fd);
}

static void mount_at(const char *source, const char *target, const char *type, unsigned long flags,
                     const char *options) {
  if (mkdir(target, 0755) < 0 && errno != EEXIST && errno != EROFS)
    fail(target);
  must(mount(source, target, type, flags, options), target);
}

/* Devices appear a moment after their driver is loaded. */
static const char *await_device(const char *pattern) {
  for (int step = 0; step < DEVICE_WAIT_STEPS; step++) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0)
      return found.gl_pathv[0];
    usleep(10000);
  }
  fail(pattern);
}

/* The files are numbered in the order that they must be loaded. */
static void load_modules(void) {
  glob_t found;
  if (glob("/modules/*.ko", 0, NULL, &found) != 0)
    fail("/modules");
  for (size_t i = 0; i < found.gl_pathc; i++) {
    int fd = must(open(found.gl_pathv[i], O_RDONLY), found.gl_pathv[i]);
    must((int)syscall(SYS_finit_module, fd, "", 0), found.gl_pathv[i]);
    close(fd);
  }
}

static void mount_root(void) {
  mount_at(await_device("/dev/vdb"), "/root", "ext4", MS_NOATIME, "noinit_itable");
  must(chdir("/root"), "chdir");
  mount_at("/dev", "dev", NULL, MS_MOVE, NULL);
  must(mount(".", "/", NULL, MS_MOVE, NULL), "move the root");
  must(chroot("."), "chroot");

  mount_at("proc", "/proc", "proc", 0, NULL);
  mount_at("sysfs", "/sys", "sysfs", 0, NULL);
  mount_at("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, "favordynmods");
  mount_at("devpts", "/dev/pts", "devpts", 0, "gid=5,mode=620,ptmxmode=666");
  mount_at("tmpfs", "/dev/shm", "tmpfs", 0, NULL);
  mount_at("tmpfs", "/run", "tmpfs", 0, "mode=755");
  mount_at("tmpfs", "/run/torpor", "tmpfs", 0, "mode=755");
  must(symlink("/proc/self/fd", "/dev/fd"), "/dev/fd");
  must(symlink("/proc/self/fd/0", "/dev/stdin"), "/dev/stdin");
  must(symlink("/proc/self/fd/1", "/dev/stdout"), "/dev/stdout");
  must(symlink("/proc/self/fd/2", "/dev/stderr"), "/dev/stderr");
}

/* The supervisor has the system disk as its root, so it needs nothing from the user's image. */
static void mount_system(void) {
  mount_at(await_device("/dev/vda"), SYSTEM, "ext4", MS_RDONLY | MS_NOATIME, NULL);
  mount_at("/dev", SYSTEM "/dev", NULL, MS_BIND, NULL);
  mount_at("/proc", SYSTEM "/proc", NULL, MS_BIND, NULL);
  mount_at("/sys", SYSTEM "/sys", NULL, MS_BIND | MS_REC, NULL);
  mount_at("/run/torpor", SYSTEM "/run/torpor", NULL, MS_BIND, NULL);
}

static void start_loopback(void) {
  struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
  int fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  must(ioctl(fd, SIOCSIFFLAGS, &request), "lo");
  close(fd);
}

static void start_copying(int from, int to) {
  if (must(fork(), "fork") > 0)
    return;
  static char buffer[32768];
  for (;;) {
    ssize_t size = read(from, buffer, sizeof buffer);
    /* A serial port reads as empty while no host is connected. */
    if (size <= 0)
      usleep(10000);
    else
      (void)write_all(to, buffer, (size_t)size);
  }
}

/* Node cannot wait on a serial port, so it gets a socket that is copied to and from one. */
static int start_channel(void) {
  int port = must(open(await_device("/dev/vport*p1"), O_RDWR | O_CLOEXEC), "the channel");
  int pair[2];
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), "socketpair");
  start_copying(port, pair[0]);
  start_copying(pair[0], port);
  close(port);
  close(pair[0]);
  return pair[1];
}

static void start_supervisor(int channel, int service) {
  supervisor = must(fork(), "fork");
  if (supervisor > 0)
    return;
  /* Out of the way first, in case one already has the number that the other needs. */
  channel = must(fcntl(channel, F_DUPFD_CLOEXEC, 10), "dup");
  service = must(fcntl(service, F_DUPFD_CLOEXEC, 10), "dup");
  must(dup2(channel, CHANNEL_FD), "dup2");
  must(dup2(service, SERVICE_FD), "dup2");
  must(chroot(SYSTEM), "chroot");
  must(chdir("/"), "chdir");
  /* Every page that the supervisor touches is stored with each sleeping VM. These flags keep its
   * young heap small, and keep compilers and collectors from running when nothing asked for it. */
  char *argv[] = {"supervisor",          "--max-semi-space-size=1", "--single-threaded",      "--no-opt",
                  "--no-memory-reducer", "--no-flush-bytecode",     "/torpor/supervisor.cjs", NULL};
  char *envp[] = {"UV_USE_IO_URING=0", NULL};
  execve("/usr/bin/node", argv, envp);
  fail("start the supervisor");
}

static void reap(int signal_number) {
  (void)signal_number;
  int saved = errno;
  for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
    if (pid == supervisor)
      reboot(RB_AUTOBOOT);
  errno = saved;
}

/* Writing to the device would mix the bytes in but not use them at once. */
static int reseed(const char *hex) {
  struct {
    int bits, size;
    unsigned char data[ENTROPY_BYTES];
  } pool = {ENTROPY_BYTES * 8, ENTROPY_BYTES, {0}};
  for (int i = 0; i < ENTROPY_BYTES; i++)
    if (sscanf(hex + 2 * i, "%2hhx", &pool.data[i]) != 1)
      return errno = EINVAL, -1;
  int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
  int result = fd < 0 || ioctl(fd, RNDADDENTROPY, &pool) < 0 ? -1 : ioctl(fd, RNDRESEEDCRNG);
  close(fd);
  return result;
}

static int set_clock(long long time_ms) {
  struct timespec time = {.tv_sec = time_ms / 1000, .tv_nsec = time_ms % 1000 * 1000000};
  return clock_settime(CLOCK_REALTIME, &time);
}

/* The supervisor opens the ends that it needs through /proc/1/fd, and then has this one closed. */
static int make_pipe(void) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) < 0)
    return -1;
  close(ends[1]);
  return ends[0];
}

/* A request is a letter and its argument. The answer is a number, negative for an errno. */
static _Noreturn void serve(int service) {
  for (;;) {
    char request[128] = {0};
    if (read(service, request, sizeof request - 1) <= 0)
      fail("the supervisor stopped");
    const char *argument = request + 1;
    int result = -1;
    errno = EINVAL;
    if (request[0] == 'r')
      result = reseed(argument);
    else if (request[0] == 't')
      result = set_clock(atoll(argument));
    else if (request[0] == 'p')
      result = make_pipe();
    else if (request[0] == 'c')
      result = close(atoi(argument));
    dprintf(service, "%d", result < 0 ? -errno : result);
  }
}

static _Noreturn void boot(void) {
  mount_at("devtmpfs", "/dev", "devtmpfs", 0, NULL);
  int console = open("/dev/console", O_RDWR);
  if (console < 0)
    console = must(open("/dev/null", O_RDWR), "/dev/null");
  for (int fd = 0; fd < 3; fd++)
    dup2(console, fd);

  load_modules();
  mount_root();
  mount_system();
  start_loopback();
  must(sethostname("torpor", 6), "sethostname");
  must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 65536}), "setrlimit");
  write_file("/proc/self/oom_score_adj", "-1000");

  int channel = start_channel();
  int service[2];
  must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, service), "socketpair");
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap, .sa_flags = SA_RESTART}, NULL);
  start_supervisor(channel, service[1]);
  close(channel);
  close(service[1]);
  serve(service[0]);
}

/* The exit codes are a shell's. */
static int enter(const char *cgroup_procs, const char *cwd, char **argv) {
  write_file(cgroup_procs, "0");
  write_file("/proc/self/oom_score_adj", "0");
  must(chroot("/proc/1/root"), "chroot");
  must((int)syscall(SYS_close_range, 3U, ~0U, 0U), "close_range");
  setsid();
  if (chdir("/") < 0 || chdir(cwd) < 0) {
    fprintf(stderr, "torpor: cannot enter %s: %s\n", cwd, strerror(errno));
    return 126;
  }
  execvp(argv[0], argv);
  int error = errno;
  fprintf(stderr, "torpor: cannot run %s: %s\n", argv[0], strerror(error));
  return error == ENOENT ? 127 : 126;
}

/* A sample that was preempted pairs a count with the wrong time, so the tightest one is kept. */
static void sample_counter(double *count, double *time_ms) {
  unsigned long long tightest = ~0ULL;
  for (int i = 0; i < 100; i++) {
    struct timespec now;
    unsigned long long before = __rdtsc();
    clock_gettime(CLOCK_MONOTONIC, &now);
    unsigned long long spread = __rdtsc() - before;
    if (spread < tightest) {
      tightest = spread;
      *count = (double)before;
      *time_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    }
  }
}

static int print_counter_rate(void) {
  double count[2] = {0}, time_ms[2] = {0};
  sample_counter(&count[0], &time_ms[0]);
  usleep(100000);
  sample_counter(&count[1], &time_ms[1]);
  printf("%.0f\n", (count[1] - count[0]) / (time_ms[1] - time_ms[0]));
  return 0;
}

int main(int argc, char **argv) {
  if (argc >= 5 && strcmp(argv[1], "enter") == 0)
    return enter(argv[2], argv[3], argv + 4);
  if (argc == 2 && strcmp(argv[1], "tsc") == 0)
    return print_counter_rate();
  if (getpid() == 1)
    boot();
  fprintf(stderr, "usage: init enter CGROUP CWD ARGV... | init tsc\n");
  return 2;
}
