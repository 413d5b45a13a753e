/* System calls without a C library. */
#include "random.h"
#include <errno.h>

/* Makes a system call, with 0 as its sixth argument. A failure returns a negative errno. */
long call_kernel(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

/* Returns 1 for success, as OpenSSL does. The kernel is reseeded before any process runs after a restore. */
int fill_from_kernel(unsigned char *out, size_t size) {
  while (size > 0) {
    long filled = call_kernel(SYS_getrandom, (long)out, (long)size, 0, 0, 0);
    if (filled == -EINTR)
      continue;
    if (filled <= 0)
      return 0;
    out += filled;
    size -= (size_t)filled;
  }
  return 1;
}
