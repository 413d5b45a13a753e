"""Packs files of this machine into the archive that a guest unpacks. See "Files" in docs/tunnels.md."""

import asyncio
import os
import posixpath
import stat
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import IO

from torpor._concurrency.tasks import Work
from torpor._errors import TorporError
from torpor._tunnel.records import encode_record
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import TYPE_BITS, Item, encode_path
from torpor._workbench.local_files import mode_for_guest, with_slashes

# A file up to this size is read to its end, because those of /proc and /sys do not have the size that they claim.
SMALL_BYTES = 64 * 1024
BLOCK_BYTES = 4096
Packed = tuple[Item, str | None]
"""An entry, and the local file that has its bytes. Its path is empty for the path that the archive is unpacked at."""


def walk(source: str, name: str, stats: os.stat_result) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yields `source` and everything under it, each with its name below `name`. A link inside a folder stays a link."""
    waiting = [(source, name, stats)]
    while waiting:
        path, name, stats = found = waiting.pop()
        if stat.S_IFMT(stats.st_mode) not in TYPE_BITS.values():
            raise TorporError("invalid_request", f"{path} is not a file, folder or link. Leave it out.")
        yield found
        if stat.S_ISDIR(stats.st_mode):
            for inner in sorted(os.listdir(path), reverse=True):
                inner_path = os.path.join(path, inner)
                waiting.append((inner_path, posixpath.join(name, inner), os.lstat(inner_path)))


def find_files(source: str, source_stats: os.stat_result) -> list[Packed]:
    found: list[Packed] = []
    first_names: dict[tuple[int, int], str] = {}
    for path, name, stats in walk(source, "", source_stats):
        item = Item(name, "dir", mode_for_guest(stats), modified_ns=stats.st_mtime_ns)
        if stat.S_ISLNK(stats.st_mode):
            item = replace(item, type="symlink", target=with_slashes(os.readlink(path)))
        elif stat.S_ISREG(stats.st_mode):
            item = replace(item, type="file", size=stats.st_size, link=first_names.get((stats.st_dev, stats.st_ino)))
            if stats.st_nlink > 1 and stats.st_ino > 0:
                first_names.setdefault((stats.st_dev, stats.st_ino), name)
        found.append((item, path if item.type == "file" else None))
    return found


async def pack_archive(
    entries: list[Packed], on_bytes: Callable[[int], Work[None]] | None = None
) -> AsyncGenerator[bytes, None]:
    """`on_bytes` hears how much of the files' sizes has been packed in all."""
    pieces = (piece for item, path in entries for piece in pack_entry(item, path))

    def next_batch() -> tuple[bytes, int]:
        batch, covered = bytearray(), 0
        for data, size in pieces:
            batch += data
            covered += size
            if len(batch) >= MIB or covered >= 64 * MIB:
                break
        return bytes(batch), covered

    done = 0
    while any(batch := await asyncio.to_thread(next_batch)):
        yield batch[0]
        done += batch[1]
        if on_bytes:
            await on_bytes(done)


def pack_entry(item: Item, path: str | None) -> Iterator[tuple[bytes, int]]:
    """Yields pieces of the archive, each with how much of the file's size it stands for."""
    if path is None or item.link is not None:
        yield record_of(item), item.size
        return
    with open(path, "rb") as file:
        if item.size <= SMALL_BYTES:
            data = file.read()
            yield record_of(replace(item, size=len(data))) + (extent(0, data) if data else b""), item.size
        else:
            yield record_of(item), 0
            yield from pack_extents(file, path, item.size)
    yield encode_record({}), 0


def pack_extents(file: IO[bytes], path: str, size: int) -> Iterator[tuple[bytes, int]]:
    """Not every system tells where a file's holes are. So in a file that has some, each block of zeros is one."""
    has_holes = getattr(os.fstat(file.fileno()), "st_blocks", size) * 512 < size
    offset = 0
    while offset < size:
        if not (data := file.read(min(MIB, size - offset))):
            raise TorporError("invalid_request", f"{path} has shrunk during the copy. Let its writer finish first.")
        blocks = [data[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES)] if has_holes else [data]
        for is_hole, run in groupby(blocks, lambda block: has_holes and block == bytes(len(block))):
            joined = b"".join(run)
            yield b"" if is_hole else extent(offset, joined), len(joined)
            offset += len(joined)


def record_of(item: Item) -> bytes:
    names = {"name": item.path, "target": item.target or None, "link": item.link}
    numbers = {"size": item.size, "modified": item.modified_ns, "uid": item.uid, "gid": item.gid}
    encoded = {key: encode_path(name) for key, name in names.items() if name is not None}
    return encode_record({**encoded, "mode": TYPE_BITS[item.type] | item.mode, **numbers})


def extent(offset: int, data: bytes) -> bytes:
    return encode_record({"offset": offset, "length": len(data)}) + data
