/*
 * The guest's own program. It is static, and has these roles:
 *
 *   (as PID 1)                     mount the disks, relay the agent's socket and serve the streams
 *   init reap                      be the first process of the users' PID namespace
 *   init meminfo                   serve the users' /proc/meminfo
 *   init guard                     end a fork bomb that has used up the memory
 *   init pipes                     free PID 1 from a pipe that a command keeps locked
 *   torpor-each ARGV...            run a command for each message
 *   torpor-http PORT PATH ARGV...  start an HTTP app, and post each message to it
 *   torpor-sh ARGUMENT...          bash, or else sh, or else BusyBox's
 *   torpor-files ACTION ...        list, read, write and swap files
 *   init tsc                       on the host: print the time stamp counter's rate in kHz
 */
#pragma once
#include "base/base.h"

/* disks.c */
void mount_devices(void);
void mount_disks(void);
int sync_disk(void);
void discard_free_blocks(void);

/* root.c */
void prepare_root(void);

/* identity.c */
void link_identity_files(void);
void start_identity(void);
int set_identity(const char *name, const char *machine_id);
void save_hosts(void);

/* memory-files.c */
void size_memory_files(int memory_mib);
int widen_run_folder(bool is_wide);

/* network.c */
void start_network(void);
int set_route(int is_open);
int scan_connections(int drops);

/* files/program.c */
int work_on_files(int argc, char **argv);

/* each.c */
int run_for_each_message(char **argv);

/* http.c */
int post_each_message(int argc, char **argv);

/* tsc.c */
int print_counter_rate(void);
