"""Gives the ssl module the kernel's generator, and makes its clients trust the egress proxy."""

# hosts/worker/secrets/guest-trust.ts writes this file, in a VM that has bound secrets.
_AUTHORITY = "/usr/local/share/ca-certificates/torpor.crt"


def adapt(module):
    for name in ("wrap_socket", "wrap_bio"):
        setattr(module.SSLContext, name, _trusting(module, getattr(module.SSLContext, name)))
    if module.OPENSSL_VERSION_INFO < (3,):
        _use_kernel_generator()


def _trusting(module, wrap):
    """Adds the authority at each connection, as a context may be older than the file, or have only certifi's roots."""
    import functools
    import os

    @functools.wraps(wrap)
    def wrapper(self, *args, **options):
        if self.protocol != module.PROTOCOL_TLS_SERVER and not options.get("server_side"):
            try:
                written = os.stat(_AUTHORITY).st_mtime_ns
                if getattr(self, "_torpor_authority", None) != written:
                    self.load_verify_locations(_AUTHORITY)
                    self._torpor_authority = written
            except OSError:
                pass  # The VM has no bound secret.
        return wrap(self, *args, **options)

    return wrapper


def _use_kernel_generator():
    """OpenSSL before version 3 has no providers, so it gets the generator by a call. See random/method.c."""
    import ctypes

    import _ssl

    openssl = ctypes.CDLL(getattr(_ssl, "__file__", None))
    ctypes.CDLL("/run/system/torpor/random.so").torpor_set_rand_method(openssl.RAND_set_rand_method)
