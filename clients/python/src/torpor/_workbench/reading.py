"""Reads one file of a guest, or what is known about it."""

import posixpath
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import datetime

from torpor._errors import TorporError
from torpor._tunnel.call import Call
from torpor._values.duration import from_microseconds
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import FileType, Item

WHOLE_MIB = 128


@dataclass(frozen=True)
class FileInfo:
    name: str
    path: str
    type: FileType
    size: int
    mode: int
    modified_time: datetime
    symlink_target: str | None


def info_of(item: Item, path: str) -> FileInfo:
    name, modified = posixpath.basename(path.rstrip("/")), from_microseconds((item.modified_ns or 0) // 1000)
    return FileInfo(name, path, item.type, item.size, item.mode, modified, item.target or None)


async def read_whole(call: Call, path: str) -> bytes:
    data = bytearray()
    async with call:
        while piece := await call.read():
            data += piece
            if len(data) > WHOLE_MIB * MIB:
                raise TorporError("too_large", f'{path} is over {WHOLE_MIB} MiB. Read it with format="stream".')
    return bytes(data)


async def read_stream(call: Call) -> AsyncGenerator[bytes, None]:
    """A file that cannot be opened is an error of this call, and not of its stream."""

    async def pieces() -> AsyncGenerator[bytes, None]:
        async with call:
            piece = await call.read()
            yield b""
            while piece:
                yield piece
                piece = await call.read()

    stream = pieces()
    # A generator that has begun is also closed if it is dropped unread, which lets the VM sleep.
    await anext(stream)
    return stream
