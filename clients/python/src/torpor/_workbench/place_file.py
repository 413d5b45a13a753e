"""Writes one file from a guest to this machine's disk. It appears whole or not at all."""

import asyncio
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from torpor._concurrency.streams import write_all
from torpor._concurrency.tasks import in_thread
from torpor._tunnel.records import Extents
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import Item
from torpor._workbench.local_files import mode_from_guest


async def place_file(path: str, extents: Extents, item: Item) -> None:
    """The file has at least the item's size."""
    if is_device(path):
        with await in_thread(lambda: open(path, "wb", buffering=0)) as device:
            async for _, data in without_holes(extents, item.size):
                await in_thread(partial(write_all, device, data))
        return
    with replacing(path) as temporary:
        with open(temporary, "xb", opener=partial(os.open, mode=mode_from_guest(item.mode))) as file:
            await write_extents(file, extents, item.size)
        os.utime(temporary, ns=(time.time_ns(), item.modified_ns or 0))


def is_device(path: str) -> bool:
    """Such as /dev/null, which must not be replaced."""
    try:
        return stat.S_IFMT(os.lstat(path).st_mode) in (stat.S_IFCHR, stat.S_IFIFO)
    except OSError:
        return False


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """Gives a temporary name, and afterwards renames what has it. That replaces a link, and does not follow it."""
    temporary = os.path.join(os.path.dirname(path), f".torpor-{secrets.token_hex(6)}")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


async def write_extents(file: IO[bytes], extents: Extents, size: int) -> None:
    """Fills a new file. Pieces are written a batch at a time, as each write costs a trip to another thread."""

    def write(pieces: list[tuple[int, bytes]], least_size: int) -> None:
        for offset, data in pieces:
            file.seek(offset)
            file.write(data)
        if file.tell() < least_size:
            file.truncate(least_size)
        file.flush()

    batch: list[tuple[int, bytes]] = []
    batch_bytes = 0
    async for extent in extents:
        batch.append(extent)
        batch_bytes += len(extent[1])
        if batch_bytes >= MIB or len(batch) >= 256:
            await asyncio.to_thread(write, batch, 0)
            batch, batch_bytes = [], 0
    await asyncio.to_thread(write, batch, size)


async def without_holes(extents: Extents, size: int) -> Extents:
    """The same file, with zeros for its holes."""
    end = 0
    async for offset, data in extents:
        for start in range(end, offset, MIB):
            yield start, bytes(min(MIB, offset - start))
        yield offset, data
        end = offset + len(data)
    for start in range(end, size, MIB):
        yield start, bytes(min(MIB, size - start))
