"""Reseeds each random.Random that has no seed of the program's, including the module's own, after a restore."""

import os

from _torpor_restores import count_for_state, note_saved, restores


def adapt(module):
    cls, shared = module.Random, module._inst
    base = cls.__base__
    draw, draw_bits, draw_gauss = base.random, base.getrandbits, cls.gauss
    set_seed, get_state, set_state = cls.seed, cls.getstate, cls.setstate

    def refresh(self):
        now = restores[0]
        if self._restores is not None and self._restores != now:
            base.seed(self)
            self.gauss_next, self._restores = None, now

    # All the other methods draw through random() and getrandbits().
    def random(self):
        if self._restores is not None and self._restores != restores[0]:
            refresh(self)
        return draw(self)

    def getrandbits(self, k):
        if self._restores is not None and self._restores != restores[0]:
            refresh(self)
        return draw_bits(self, k)

    # gauss() makes two values at a time, and keeps the second for its next call.
    def gauss(self, *args, **options):
        refresh(self)
        return draw_gauss(self, *args, **options)

    def seed(self, a=None, version=2):
        now = restores[0]
        set_seed(self, a, version)
        self._restores = now if a is None else None

    def getstate(self):
        refresh(self)
        state = get_state(self)
        if self._restores is not None:
            note_saved(state[1][:4])
        return state

    def setstate(self, state):
        set_state(self, state)
        self._restores = count_for_state(tuple(state[1][:4]))

    cls._restores = None
    for method in (random, getrandbits, gauss, seed, getstate, setstate):
        name = method.__name__
        method.__doc__, method.__qualname__ = getattr(cls, name).__doc__, "Random." + name
        method.__module__ = module.__name__
        setattr(cls, name, method)
        bound = getattr(shared, name)
        setattr(module, name, like_builtin(bound) if method in (random, getrandbits) else bound)
    # The module seeds itself at import and at a fork too, but does not record the count of restores.
    shared.seed()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=shared.seed)


def like_builtin(bound):
    """Wraps a method so that a deep copy of it draws from the same generator, as that of a built-in method does."""

    class Method:
        __call__, __self__, __doc__ = staticmethod(bound), bound.__self__, bound.__doc__

        def __deepcopy__(self, _):
            return self

        def __reduce__(self):
            return bound.__reduce__()

    method = Method()
    method.__name__, method.__qualname__ = bound.__name__, bound.__qualname__
    return method
