"""Records in a stream's data: a 4-byte length, and that many bytes of fields."""

from collections.abc import AsyncGenerator, Callable

from torpor._concurrency.tasks import Work
from torpor._tunnel.fields import Fields, FieldsInput, encode_fields
from torpor._tunnel.packets import ProtocolError

MAX_RECORD_BYTES = 16 * 1024
Extents = AsyncGenerator[tuple[int, bytes], None]
"""Pieces of a file, each with its offset, in rising order. What they do not cover is a hole."""


def encode_record(fields: FieldsInput) -> bytes:
    body = encode_fields(fields)
    return len(body).to_bytes(4, "little") + body


class RecordReader:
    """Reads records, and the raw bytes between them. `read` gives empty bytes at the end."""

    def __init__(self, read: Callable[[], Work[bytes]]) -> None:
        self.position = 0
        self._read = read
        self._held = memoryview(b"")

    async def next(self) -> Fields | None:
        """None if the source ends before another record begins."""
        if not await self._fill():
            return None
        if (length := int.from_bytes(await self._whole(4), "little")) > MAX_RECORD_BYTES:
            raise ProtocolError(f"a record is over {MAX_RECORD_BYTES} bytes")
        return Fields(await self._whole(length))

    async def extents(self, size: int) -> Extents:
        """The extents of a file of `size` bytes. Read them to their end."""
        offset = 0
        while (fields := await self.next()) and fields.values:
            start, length = fields.number("offset"), fields.number("length")
            if length == 0 or start < offset or start + length > size:
                raise ProtocolError("an extent is empty, out of order or outside its file")
            offset = start
            while offset < start + length:
                data = await self._take(start + length - offset)
                yield offset, data
                offset += len(data)
        if not fields:
            raise ProtocolError("an archive is cut short")

    async def _whole(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            data += await self._take(length - len(data))
        return data

    async def _take(self, most: int) -> bytes:
        if not await self._fill():
            raise ProtocolError("the data is cut short")
        piece, self._held = self._held[:most], self._held[most:]
        self.position += len(piece)
        return bytes(piece)

    async def _fill(self) -> bool:
        if not self._held:
            self._held = memoryview(await self._read())
        return bool(self._held)
