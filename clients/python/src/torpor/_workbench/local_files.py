"""Converts file modes and names between a guest and the client's machine, which may run Windows or macOS."""

import os
import re
import sys

IS_WINDOWS = sys.platform == "win32"
NOT_ON_WINDOWS = re.compile(r'(?i)[<>:"\\|?*\x00-\x1f\x7f-\x9f]|[. ]\Z|^(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)')


def mode_for_guest(stats: os.stat_result) -> int:
    """Windows has no execute bit. Everything gets 755 there, so that folders and scripts work."""
    return 0o755 if IS_WINDOWS else stats.st_mode & 0o777


def mode_from_guest(mode: int) -> int:
    """Files stay writable on Windows, where the next download could not replace a read-only one."""
    return mode & 0o777 | (0o600 if IS_WINDOWS else 0o400)


def with_slashes(path: str) -> str:
    return path.replace("\\", "/") if IS_WINDOWS else path


def can_hold_bytes(path: str) -> bool:
    """Windows and macOS store names as Unicode, and would change or refuse any other bytes."""
    return not (sys.platform in ("win32", "darwin") and re.search("[\udc80-\udcff]", path))


def is_local_name(name: str) -> bool:
    """Whether a file can have this name here. Windows would read a backslash or a colon as part of a path."""
    return not (IS_WINDOWS and NOT_ON_WINDOWS.search(name))
