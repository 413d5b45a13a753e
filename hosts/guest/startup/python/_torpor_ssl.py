"""OpenSSL before version 3 has no providers, so it gets the kernel's generator by a call. See random/method.c."""


def adapt(module):
    if module.OPENSSL_VERSION_INFO >= (3,):
        return
    import ctypes

    import _ssl

    openssl = ctypes.CDLL(getattr(_ssl, "__file__", None))
    ctypes.CDLL("/run/system/torpor/random.so").torpor_set_rand_method(openssl.RAND_set_rand_method)
