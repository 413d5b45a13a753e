/*
 * random.so, which the user's processes load so that their random numbers differ between clones.
 * It needs no C library and no headers but the kernel's, so that it loads under glibc and musl alike.
 * The few declarations that it takes from OpenSSL and Node are part of their stable binary interfaces.
 */
#include <stddef.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))
/* A function that is declared OPTIONAL is null if the process does not have it. */
#define OPTIONAL __attribute__((weak, visibility("default")))

/* kernel.c */
long call_kernel(long number, long a, long b, long c, long d, long e);
int fill_from_kernel(unsigned char *out, size_t size);

/* method.c */
EXPORTED void torpor_set_rand_method(int (*set)(const void *method));
