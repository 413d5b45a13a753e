/* The same generator as provider.c, for an OpenSSL that is older than 3 or ignores our settings. */
#include "random.h"

static int generate(unsigned char *out, int size) { return size >= 0 && fill_from_kernel(out, (size_t)size); }

static int succeed(void) { return 1; }

/* `set` is that OpenSSL's RAND_set_rand_method. */
void torpor_set_rand_method(int (*set)(const void *method)) {
  static const struct {
    int (*seed)(void), (*bytes)(unsigned char *, int), (*cleanup)(void);
    int (*add)(void), (*pseudo_bytes)(unsigned char *, int), (*status)(void);
  } METHOD = {succeed, generate, NULL, succeed, generate, succeed};
  set(&METHOD);
}
