"""The client's end of a tunnel, which carries many streams in packets. It knows nothing of the bus."""

import asyncio
from collections.abc import Callable
from functools import partial

from torpor._concurrency.tasks import Changes
from torpor._errors import TorporError
from torpor._tunnel.fields import FieldsInput, encode_fields
from torpor._tunnel.packets import (
    MAX_PAYLOAD_BYTES,
    MAX_REQUEST_BYTES,
    MAX_UNACKNOWLEDGED_BYTES,
    Frame,
    FrameType,
    Packet,
    ProtocolError,
)
from torpor._tunnel.sequencer import Sequencer
from torpor._tunnel.stream import Carrier, OnClose, TunnelStream

# Data up to this size, such as a keystroke, goes ahead of the large pieces that wait for room.
SMALL_BYTES = 1024
# An acknowledgement waits this long for a packet that it can travel with, unless much data has come.
ACK_DELAY_SECONDS = 0.01
PROMPT_ACK_BYTES = 128 * 1024


class Endpoint:
    def __init__(self, send: Callable[[bytes], None], flags: Callable[[], int]) -> None:
        """`send` may lose a packet. `flags` gives those that every packet carries now."""
        self.sequencer = Sequencer()
        self._send, self._flags = send, flags
        self._streams: dict[int, TunnelStream] = {}
        self._last_stream = 0
        self._room = Changes()
        self._flush_soon: asyncio.Handle | None = None
        self._flush_later: asyncio.Handle | None = None
        self._has_failed = False

    def open(self, request: FieldsInput, window_bytes: int, on_close: OnClose) -> TunnelStream:
        data = encode_fields(request)
        if len(data) > MAX_REQUEST_BYTES:
            problem = f"The request has {len(data)} bytes, and the limit is {MAX_REQUEST_BYTES}."
            raise TorporError("too_large", f"{problem} Put long text in a file first.")
        self._last_stream += 1
        send = partial(self._push, self._last_stream)
        for start in range(0, len(data), MAX_PAYLOAD_BYTES):
            end = start + MAX_PAYLOAD_BYTES
            send(FrameType.MORE if end < len(data) else FrameType.OPEN, data[start:end])
        stream = TunnelStream(Carrier(send, self._has_room, self._room), window_bytes, on_close)
        self._streams[self._last_stream] = stream
        return stream

    def receive(self, packet: Packet) -> None:
        """Raises `ProtocolError` if the guest has broken the protocol. The caller then ends the tunnel."""
        before = self.sequencer.acknowledged
        for frame in self.sequencer.receive(packet):
            if frame.type in (FrameType.OPEN, FrameType.MORE):
                raise ProtocolError("a stream was opened by the wrong side")
            # A frame for a stream that has just been closed is no fault.
            if stream := self._streams.get(frame.stream):
                stream.receive(frame)
            if frame.type == FrameType.CLOSE:
                self._streams.pop(frame.stream, None)
        if self.sequencer.acknowledged != before:
            self._room.notify()
        if self.sequencer.has_news or (self.sequencer.owed_bytes or 0) >= PROMPT_ACK_BYTES:
            self._schedule_flush()
        elif self.sequencer.owed_bytes is not None and not self._flush_later:
            self._flush_later = asyncio.get_running_loop().call_later(ACK_DELAY_SECONDS, self.flush)

    def flush(self, flags: int = 0) -> None:
        """Sends what is waiting, or else an empty packet."""
        for handle in (self._flush_soon, self._flush_later):
            if handle:
                handle.cancel()
        self._flush_soon = self._flush_later = None
        if not self._has_failed:
            for packet in self.sequencer.take_packets(flags | self._flags()):
                self._send(packet)

    def resync(self) -> None:
        self.sequencer.resync()
        self.flush()

    async def acknowledged(self, unless: Callable[[], bool]) -> None:
        """Returns once the guest has every frame so far, or the tunnel has ended."""
        number = self.sequencer.next_number
        await self._room.until(lambda: self._has_failed or self.sequencer.acknowledged >= number or unless())

    def fail(self, error: Exception) -> None:
        self._has_failed = True
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            stream.close(error)
        self._room.notify()

    def _has_room(self, size: int) -> bool:
        return self.sequencer.unacknowledged_bytes < MAX_UNACKNOWLEDGED_BYTES * (1.25 if size <= SMALL_BYTES else 1)

    def _push(self, stream: int, frame_type: FrameType, payload: bytes) -> None:
        self.sequencer.push(Frame(stream, frame_type, payload))
        self._schedule_flush()

    def _schedule_flush(self) -> None:
        """Waits for the code that is running now, so that the frames which it sends share one packet."""
        self._flush_soon = self._flush_soon or asyncio.get_running_loop().call_soon(self.flush)
