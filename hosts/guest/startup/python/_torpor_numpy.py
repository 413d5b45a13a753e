"""Reseeds NumPy's global generator, and each default_rng() without a seed, after a restore.

NumPy's methods are compiled, and cannot be replaced. But each takes its bit generator's lock, so the lock checks.
"""

import threading

from _torpor_restores import count_for_state, note_saved, restores


def adapt(module):
    shared, plain = module.mtrand._rand, module.PCG64
    if isinstance(shared._bit_generator.lock, CheckingLock):
        return  # The module was reloaded.
    twister, pcg = refreshing(module.MT19937), refreshing(plain)
    bits = twister()
    # This also drops the normal value that the global generator keeps for its next call.
    bits._reseed = shared.seed
    shared.__init__(bits)
    module._generator.PCG64 = lambda seed=None: pcg() if seed is None else plain(seed)


class CheckingLock:
    def __init__(self, bits):
        self._bits, self._lock = bits, threading.RLock()
        self.release = self._lock.release

    def acquire(self, blocking=True, timeout=-1):
        is_held, bits = self._lock.acquire(blocking, timeout), self._bits
        if is_held and bits._restores is not None and bits._restores != restores[0]:
            bits._restores = restores[0]
            bits._reseed()
        return is_held

    __enter__ = acquire

    def __exit__(self, *_):
        self.release()


def refreshing(base):
    class Bits(base):
        lock = None  # This hides the base's, which is read-only.

        def __init__(self, seed=None):
            self._restores = restores[0] if seed is None else None
            super().__init__(seed)
            self.lock = CheckingLock(self)

        def _reseed(self):
            super().__init__()

        def random_raw(self, *args, **options):
            with self.lock:
                return super().random_raw(*args, **options)

        def _legacy_seeding(self, seed):
            with self.lock:
                now = restores[0]
                super()._legacy_seeding(seed)
                self._restores = now if seed is None else None

        @property
        def state(self):
            with self.lock:
                state = base.state.__get__(self)
                if self._restores is not None:
                    note_saved(fingerprint(state))
                return state

        @state.setter
        def state(self, state):
            with self.lock:
                base.state.__set__(self, state)
                self._restores = count_for_state(fingerprint(base.state.__get__(self)))

        def spawn(self, n_children):
            with self.lock:
                children = super().spawn(n_children)
            for child in children:
                child._restores = self._restores
            return children

        # A pickle names NumPy's own class, so that it can be read anywhere.
        def __reduce__(self):
            make, args, *rest = super().__reduce__()
            return (make, tuple(base if arg is Bits else arg for arg in args), *rest)

    # A state carries the name of its class.
    Bits.__name__ = Bits.__qualname__ = base.__name__
    return Bits


def fingerprint(state):
    words = state["state"]
    return words["key"][:4].tobytes() if "key" in words else words["state"]
