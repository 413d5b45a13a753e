"""One stream of a tunnel: data each way under a window, and fields that need no window."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from torpor._concurrency.tasks import Changes
from torpor._tunnel.fields import Fields, FieldsInput, encode_fields
from torpor._tunnel.packets import FIRST_WINDOW_BYTES, Frame, FrameType, ProtocolError

# A frame of this size holds up the other streams only briefly.
PIECE_BYTES = 64 * 1024
# `info` frames have no window, so only this many bytes of them may be unread, with 64 added for each.
MAX_UNREAD_INFO_BYTES = 1024 * 1024
JOINED_BYTES = 4096
DATA = (FrameType.DATA, FrameType.STDERR)
OnClose = Callable[[Fields | Exception], None]


@dataclass(frozen=True)
class Carrier:
    """What a stream needs from its tunnel."""

    send: Callable[[FrameType, bytes], None]
    has_room: Callable[[int], bool]
    """Whether data of this size may be sent before the other side has acknowledged more."""
    room: Changes
    """Changes with each acknowledgement, and whenever a stream may send more or has ended."""


class TunnelStream:
    def __init__(self, carrier: Carrier, window_bytes: int, on_close: OnClose) -> None:
        """The guest may send `window_bytes` more than was read. `on_close` hears its result, or the tunnel's end."""
        self._carrier, self._window_bytes, self._on_close = carrier, window_bytes, on_close
        self._unread: deque[Frame] = deque()
        self._arrivals = Changes()
        self._is_open = True
        self._sent_bytes = self._received_bytes = self._read_bytes = self._unread_info_bytes = 0
        self._send_limit = self._receive_limit = FIRST_WINDOW_BYTES
        self._grant()

    async def write(self, data: bytes) -> bool:
        """Await each write before the next. Returns False if the stream has ended, and so takes no more."""
        at = 0

        def sendable() -> int:
            size = min(len(data) - at, self._send_limit - self._sent_bytes, PIECE_BYTES)
            return size if size > 0 and self._carrier.has_room(size) else 0

        while at < len(data):
            await self._carrier.room.until(lambda: not self._is_open or sendable())
            if not self._is_open:
                break
            size = sendable()
            self._carrier.send(FrameType.DATA, data[at : at + size])
            self._sent_bytes += size
            at += size
            # The streams that wait for room take turns, or one large write would starve the others.
            if size > JOINED_BYTES:
                await asyncio.sleep(0)
        return self._is_open

    def end(self) -> None:
        if self._is_open:
            self._carrier.send(FrameType.END, b"")

    def control(self, fields: FieldsInput) -> None:
        if self._is_open:
            self._carrier.send(FrameType.CONTROL, encode_fields(fields))

    def cancel(self) -> None:
        """Unread data is dropped. The guest still answers with its `close`."""
        if self._is_open:
            self._carrier.send(FrameType.CLOSE, b"")
        self._unread.clear()
        self._shut()

    async def next(self) -> Frame | None:
        """The next frame of data, `info` or `end`, or None after the last. The window opens as they are taken."""
        await self._arrivals.until(lambda: self._unread or not self._is_open)
        if not self._unread:
            return None
        frame = self._unread.popleft()
        if frame.type in DATA:
            self._read_bytes += len(frame.payload)
            self._grant()
        else:
            self._unread_info_bytes -= len(frame.payload) + 64
        return frame

    def receive(self, frame: Frame) -> None:
        if frame.type == FrameType.NOTE:
            raise ProtocolError("a stream was sent a note")
        if frame.type == FrameType.WINDOW:
            if len(frame.payload) != 8:
                raise ProtocolError("a window frame does not have 8 bytes")
            self._send_limit = max(self._send_limit, int.from_bytes(frame.payload, "little"))
            self._carrier.room.notify()
        elif frame.type == FrameType.CLOSE:
            self.close(Fields(frame.payload))
        elif self._is_open and frame.type != FrameType.CONTROL:
            self._keep(frame)

    def close(self, outcome: Fields | Exception) -> None:
        self._shut()
        self._on_close(outcome)

    def _shut(self) -> None:
        self._is_open = False
        self._arrivals.notify()
        self._carrier.room.notify()

    def _keep(self, frame: Frame) -> None:
        is_data = frame.type in DATA
        if is_data:
            self._received_bytes += len(frame.payload)
        else:
            self._unread_info_bytes += len(frame.payload) + 64
        if self._received_bytes > self._receive_limit or self._unread_info_bytes > MAX_UNREAD_INFO_BYTES:
            raise ProtocolError("a stream was sent more than its window")
        last = self._unread[-1] if self._unread else None
        # Small pieces are joined, so that a window of single bytes cannot take a hundred times its size.
        if is_data and last and last.type == frame.type and len(last.payload) + len(frame.payload) <= JOINED_BYTES:
            self._unread[-1] = last._replace(payload=last.payload + frame.payload)
        elif frame.payload or not is_data:
            self._unread.append(frame)
        self._arrivals.notify()

    def _grant(self) -> None:
        limit = self._read_bytes + self._window_bytes
        if self._is_open and limit - self._receive_limit >= self._window_bytes / 4:
            self._receive_limit = limit
            self._carrier.send(FrameType.WINDOW, limit.to_bytes(8, "little"))
