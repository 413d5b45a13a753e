"""Copies files and folders between this machine and a VM.

As with `cp -r`, a target that is a folder gets the source inside it, and a source that ends with "/." is only its
contents.
"""

import asyncio
import errno
import os
import posixpath
import stat
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from torpor._bus.credentials import LocalPath
from torpor._concurrency.streams import pieces_of
from torpor._concurrency.tasks import MaybeAwaitable, Work, in_thread, settled
from torpor._errors import TorporError
from torpor._tunnel.failures import is_missing
from torpor._tunnel.records import Extents, RecordReader
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import TYPE_BITS, FileCalls, Item, join_in_guest
from torpor._workbench.local_files import mode_for_guest, with_slashes
from torpor._workbench.pack import SMALL_BYTES, find_files, pack_archive
from torpor._workbench.place_file import place_file
from torpor._workbench.unpack import Unpacker, steps_of, too_large

DEFAULT_MAX_BYTES = 64 * 1024 * MIB
WINDOWS_MAY_NOT_LINK = 1314


@dataclass(frozen=True)
class Copied:
    path: str
    """Where the copy is."""
    files: int
    bytes: int


@dataclass(frozen=True)
class Progress:
    bytes: int
    total_bytes: int


OnProgress = Callable[[Progress], MaybeAwaitable[object]] | None


async def upload(
    calls: FileCalls, local: LocalPath, target: str, on_progress: OnProgress, max_bytes: int | None
) -> Copied:
    source = os.fspath(local)
    with local_faults():
        # A link that the user names is followed, unless it leads nowhere.
        stats = os.stat(source, follow_symlinks=os.path.exists(source))
        if not is_contents(with_slashes(source)) and (target.endswith("/") or await is_folder(calls, target)):
            target = join_in_guest(target, os.path.basename(os.path.abspath(source)))
        if stat.S_IFMT(stats.st_mode) not in TYPE_BITS.values():
            return await upload_device(calls, source, target, mode_for_guest(stats), max_bytes)
        entries = await asyncio.to_thread(find_files, source, stats)
        total = size_of(item for item, _ in entries)
        if max_bytes is not None and total > max_bytes:
            raise too_large(max_bytes)
        await calls.send("unpack", target, pack_archive(entries, reporter(on_progress, total)))
        return Copied(target, sum(item.type != "dir" for item, _ in entries), total)


async def upload_device(calls: FileCalls, source: str, target: str, mode: int, max_bytes: int | None) -> Copied:
    size = 0

    async def limited() -> AsyncGenerator[bytes, None]:
        nonlocal size
        with await in_thread(lambda: open(source, "rb", buffering=0)) as device:
            async for piece in pieces_of(device):
                size += len(piece)
                if max_bytes is not None and size > max_bytes:
                    raise too_large(max_bytes)
                yield piece

    await calls.send("write", target, limited(), {"mode": mode})
    return Copied(target, 1, size)


async def download(calls: FileCalls, source: str, local: LocalPath, on_progress: OnProgress, max_bytes: int) -> Copied:
    path = os.fspath(local)
    # A link never stands in for the file that the user asks for. It may lead to any file of this machine, and whoever
    # then read the copy, or downloaded to it again, would follow it.
    item = await describe(calls, source)
    if not item or item.type == "symlink":
        raise TorporError("not_found", f"There is no {source} in {calls.context.name}. Check the path.")
    is_into = not is_contents(source) and (with_slashes(path).endswith("/") or os.path.isdir(path))
    if is_into:
        bare = source.rstrip("/")
        name = calls.options.get("user", "root") if bare == "~" else posixpath.basename(bare)
        path = os.path.join(path, *steps_of(name))
    with local_faults():
        os.makedirs(path if item.type == "dir" else os.path.dirname(path) or ".", exist_ok=True)
        # A link that the user names is followed if it leads somewhere. One in a folder may be from an earlier download.
        target = real if not is_into and os.path.exists(real := os.path.realpath(path)) else path
        total = size_of(await calls.items(source) if item.type == "dir" and on_progress else [item])
        on_bytes = reporter(on_progress, total)
        if item.type == "dir" or (item.type == "file" and item.size > SMALL_BYTES):
            async with calls.open("pack", source, {"follow": True}) as call:
                unpacker = Unpacker(RecordReader(call.read), max_bytes, on_bytes)
                await (unpacker.unpack_folder if item.type == "dir" else unpacker.unpack_file)(target)
            copied = Copied(path, unpacker.files, unpacker.bytes)
        else:
            copied = Copied(path, 1, await read_to_end(calls, replace(item, path=source, size=0), target, max_bytes))
        await on_bytes(total)
        return copied


async def read_to_end(calls: FileCalls, item: Item, target: str, max_bytes: int) -> int:
    size = 0

    async def extents() -> Extents:
        nonlocal size
        while data := await call.read():
            if size + len(data) > max_bytes:
                raise too_large(max_bytes)
            yield size, data
            size += len(data)

    async with calls.open("read", item.path) as call:
        await place_file(target, extents(), item)
    return size


def reporter(on_progress: OnProgress, total: int) -> Callable[[int], Work[None]]:
    async def report(done: int) -> None:
        if on_progress:
            await settled(on_progress(Progress(min(done, total), total)))

    return report


def is_contents(source: str) -> bool:
    return source.rstrip("/").rpartition("/")[2] in (".", "..")


async def is_folder(calls: FileCalls, path: str) -> bool:
    item = await describe(calls, path)
    return item is not None and item.type == "dir"


async def describe(calls: FileCalls, path: str) -> Item | None:
    try:
        return await calls.stat(path, follow=True)
    except TorporError as error:
        if is_missing(error):
            return None
        raise


def size_of(items: Iterable[Item]) -> int:
    return sum(item.size for item in items if item.type == "file")


@contextmanager
def local_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Free some space." if error.errno == errno.ENOSPC else "Check the path."
        if getattr(error, "winerror", None) == WINDOWS_MAY_NOT_LINK:
            remedy = "Turn on Developer Mode, which lets Windows make links."
        message = f"On this machine: {error}. {remedy}"
        raise TorporError("not_found" if error.errno == errno.ENOENT else "invalid_request", message) from error
