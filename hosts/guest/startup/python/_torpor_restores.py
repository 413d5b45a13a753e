"""What the adapters share. An adapted generator notes the count of restores when the kernel seeds it, and is seeded
again when it finds another count. One that the program has seeded notes None."""

import mmap

with open("/run/torpor/restores", "rb") as _file:
    # Reading restores[0] needs no system call.
    restores = memoryview(mmap.mmap(_file.fileno(), 4, prot=mmap.PROT_READ)).cast("i")

_MOST_SAVED = 256
_saved = []


def note_saved(fingerprint):
    """The program has read the state of an unseeded generator. To put that back later is not to choose a seed."""
    if fingerprint not in _saved:
        _saved.append(fingerprint)
        del _saved[:-_MOST_SAVED]


def count_for_state(fingerprint):
    return restores[0] if fingerprint in _saved else None
