/* A Node addon. Its export is an ArrayBuffer that shows the count of restores with no system call. */
#include "random.h"
#include <fcntl.h>
#include <sys/mman.h>

#define COUNT_FILE "/run/torpor/restores"
#define COUNT_BYTES 4

OPTIONAL int napi_create_external_arraybuffer(void *env, void *data, size_t size,
                                              void (*finalize)(void *, void *, void *), void *hint,
                                              void **result);
OPTIONAL int RAND_set_rand_method(const void *method);
OPTIONAL int EVP_default_properties_is_fips_enabled(void *context);

static void unmap(void *env, void *data, void *hint) {
  (void)env, (void)hint;
  call_kernel(SYS_munmap, (long)data, COUNT_BYTES, 0, 0, 0);
}

EXPORTED void *napi_register_module_v1(void *env, void *exports) {
  int is_fips = EVP_default_properties_is_fips_enabled && EVP_default_properties_is_fips_enabled(NULL);
  if (RAND_set_rand_method && !is_fips)
    torpor_set_rand_method(RAND_set_rand_method);

  long fd = call_kernel(SYS_open, (long)COUNT_FILE, O_RDONLY | O_CLOEXEC, 0, 0, 0);
  if (fd < 0)
    return exports;
  long count = call_kernel(SYS_mmap, 0, COUNT_BYTES, PROT_READ, MAP_SHARED, fd);
  call_kernel(SYS_close, fd, 0, 0, 0, 0);
  if (count > 0 && napi_create_external_arraybuffer)
    napi_create_external_arraybuffer(env, (void *)count, COUNT_BYTES, unmap, NULL, &exports);
  return exports;
}
