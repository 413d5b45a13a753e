"""Reads a template's file, and packs the files that it names. A host checks the rest of it."""

import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from torpor._errors import TorporError
from torpor._generated.contract import BUILD_LIMITS
from torpor._templates.yaml_file import YamlFile
from torpor._workbench.local_files import mode_for_guest, with_slashes
from torpor._workbench.pack import walk

# A field with one of these values counts as left out.
EMPTY = (None, "", "~", "null", "Null", "NULL")


def read_template(path: Path) -> YamlFile:
    """`path` is the file, or the folder that holds it."""
    with unreadable("The template's file"):
        return YamlFile(path / "torpor.yaml" if path.is_dir() else path)


def field_of(value: object, name: str) -> object:
    found = value.get(name) if isinstance(value, dict) else None
    return None if found in EMPTY else found


def pack_files(template: YamlFile, output: IO[bytes]) -> bool:
    """Writes `files` as a tar file. Returns whether there was any. A link is followed only if `files` names it."""
    if not isinstance(files := field_of(template.value, "files") or {}, dict):
        raise template.explain('"files": map each local file or folder to its path in the guest.')
    has_entries = False
    with unreadable('An entry of "files"'), tarfile.open(fileobj=output, mode="w") as archive:
        for source, target in files.items():
            if not isinstance(target, str) or not target.startswith("/") or "\0" in source + target:
                raise template.explain(f'"files.{source}": must be a path in the guest, starting with "/".')
            local = os.path.abspath(template.path.parent / source)
            source_stats = os.stat(local)
            is_folder = stat.S_ISDIR(source_stats.st_mode)
            target += os.path.basename(local) if target.endswith("/") and not is_folder else ""
            for path, name, stats in walk(local, posixpath.normpath(target).lstrip("/"), source_stats):
                # The folder that things are copied into keeps its mode, and stays a link if it is one.
                if path != local or not is_folder:
                    add(archive, path, name, stats)
                    has_entries = True
    return has_entries


def add(archive: tarfile.TarFile, path: str, name: str, stats: os.stat_result) -> None:
    """The entry belongs to root."""
    header = tarfile.TarInfo(name)
    header.mode, header.mtime = mode_for_guest(stats), int(stats.st_mtime)
    if stat.S_ISLNK(stats.st_mode):
        header.type, header.linkname = tarfile.SYMTYPE, with_slashes(os.readlink(path))
    elif stat.S_ISDIR(stats.st_mode):
        header.type = tarfile.DIRTYPE
    else:
        header.size = stats.st_size
    if archive.offset + header.size + 2 * tarfile.BLOCKSIZE > BUILD_LIMITS.files_bytes:
        problem = f"The files are over the limit of {BUILD_LIMITS.files_bytes} bytes."
        raise TorporError("too_large", f"{problem} Fetch large things in the setup script.")
    if not header.isfile():
        return archive.addfile(header)
    with open(path, "rb") as file:
        archive.addfile(header, file)


def open_archive(template: YamlFile) -> IO[bytes] | None:
    """The image that `base` names, if it is in a file."""
    if not isinstance(name := field_of(field_of(template.value, "base"), "archive"), str):
        return None
    path, limit = template.path.parent / name, BUILD_LIMITS.archive_bytes
    with unreadable('The base\'s "archive"'):
        if 0 < path.stat().st_size <= limit and path.is_file():
            return path.open("rb")
    raise TorporError("invalid_request", f"{path} must be a tar file of at most {limit} bytes.")


@contextmanager
def unreadable(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise TorporError("invalid_request", f"{what} cannot be read ({error}). Check the path.") from error
