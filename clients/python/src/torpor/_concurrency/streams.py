"""Reads and writes what callers give as input and output. What may block runs in a thread."""

import asyncio
import codecs
import io
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from typing import IO, cast

from torpor._concurrency.tasks import in_thread
from torpor._errors import invalid
from torpor._values.names import to_utf8

PIECE_BYTES = 256 * 1024
Data = str | bytes | bytearray | memoryview
Input = Data | IO[bytes] | IO[str] | Iterable[Data] | AsyncIterable[Data]
"""Text, bytes, an open file, or pieces of text or bytes."""
Sink = IO[bytes] | IO[str] | asyncio.StreamWriter


def to_bytes(data: object) -> bytes:
    if not isinstance(data, Data):
        raise invalid("data", f"give text or bytes, not {type(data).__name__}")
    return to_utf8(data) if isinstance(data, str) else bytes(data)


async def pieces_of(source: Input) -> AsyncGenerator[bytes, None]:
    if isinstance(source, Data):
        yield to_bytes(source)
    elif isinstance(source, asyncio.StreamReader):
        while data := await source.read(PIECE_BYTES):
            yield data
    elif isinstance(source, AsyncIterable):
        async for piece in source:
            yield to_bytes(piece)
    elif hasattr(source, "read"):
        # `read` waits for a whole piece, which a pipe may not have for a long time.
        read = source.readline if isinstance(source, io.TextIOBase) else getattr(source, "read1", source.read)
        while part := await in_thread(lambda: read(PIECE_BYTES)):
            yield to_bytes(part)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        pieces = map(to_bytes, source)
        while (more := await in_thread(lambda: next(pieces, None))) is not None:
            yield more
    else:
        raise invalid("data", f"give text, bytes, an open file or pieces of those, not {type(source).__name__}")


class SinkWriter:
    """Writes bytes to a sink. One that takes text gets whole characters."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def write(self, data: bytes) -> None:
        """Empty data says that there is no more."""
        if isinstance(sink := self._sink, asyncio.StreamWriter):
            sink.write(data)
            await sink.drain()
        else:
            await in_thread(lambda: self._write_blocking(sink, data))

    def _write_blocking(self, sink: IO[bytes] | IO[str], data: bytes) -> None:
        if hasattr(sink, "encoding"):
            cast("IO[str]", sink).write(self._decoder.decode(data, final=not data))
        else:
            write_all(cast("IO[bytes]", sink), data)
        sink.flush()


def write_all(file: IO[bytes], data: bytes) -> None:
    """A file without a buffer may take only a part."""
    while data:
        data = data[file.write(data) :]
