"""The count of the VM's restores, which the adapters share. An adapted generator records the count when the kernel
seeds it, and is reseeded when the count has changed. A generator that the program has seeded records None.
"""

import mmap

with open("/run/torpor/restores", "rb") as _file:
    # Reading restores[0] needs no system call.
    restores = memoryview(mmap.mmap(_file.fileno(), 4, prot=mmap.PROT_READ)).cast("i")

_MAX_SAVED = 256
_saved = []


def note_saved(fingerprint):
    """Records that the program has read an unseeded generator's state. Setting that state again is not seeding."""
    if fingerprint not in _saved:
        _saved.append(fingerprint)
        del _saved[:-_MAX_SAVED]


def count_for_state(fingerprint):
    return restores[0] if fingerprint in _saved else None
