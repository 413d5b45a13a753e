/*
 * The few things in a guest that Node cannot do. One static program has four roles:
 *
 *   (as PID 1)                     mount the disks, start the supervisor and serve it
 *   init enter CGROUP CWD ARGV...  run a program of the user's in its cgroup and root
 *   torpor-each ARGV...            in a guest: run a command for each message
 *   init tsc                       on the host: print the time stamp counter's rate in kHz
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SYSTEM "/run/system"

/* steps.c */
_Noreturn void fail(const char *step);
int must(int result, const char *step);
int write_all(int fd, const char *data, size_t size);
void write_file(const char *path, const char *text);
const char *await_device(const char *pattern);

/* disks.c */
void mount_devices(void);
void mount_disks(void);
int sync_disk(void);

/* root.c */
void prepare_root(void);

/* network.c */
void start_network(void);
int set_route(int is_open);
int drop_connections(void);

/* channel.c */
int start_channel(void);

/* service.c */
_Noreturn void serve(int service);

/* each.c */
int run_for_each_message(char **argv);

/* tsc.c */
int print_counter_rate(void);
