"""Makes a path that may lose packets, but never reorders them, into one that delivers each frame once and in order."""

from torpor._tunnel.packets import (
    MAX_PACKET_BYTES,
    PACKET_HEADER,
    Flag,
    Frame,
    Packet,
    ProtocolError,
    distance,
    encode_frame,
    encode_packet,
)


class Sequencer:
    """One end of a tunnel's numbered frames. It has no timers and does no I/O."""

    def __init__(self, first_number: int = 0) -> None:
        self.unacknowledged_bytes = 0
        # The size of the payloads that have come since this side last sent a packet. None if no frame has come.
        self.owed_bytes: int | None = None
        # The other side has every frame before this number. Of those that are kept, the first `_sent_count` were sent.
        self.acknowledged = first_number
        self._kept: list[bytes] = []
        self._sent_count = 0
        self._expected = first_number
        # The other side must get a packet now, with these flags.
        self._due_flags: int | None = None
        self._has_asked_to_resend = False

    @property
    def next_number(self) -> int:
        return self.acknowledged + len(self._kept)

    @property
    def has_news(self) -> bool:
        return self._sent_count < len(self._kept) or self._due_flags is not None

    def push(self, frame: Frame) -> None:
        self._kept.append(encode_frame(frame))
        self.unacknowledged_bytes += len(self._kept[-1])

    def resync(self) -> None:
        """Call this when packets may have been lost in either direction. Both sides then send what they have kept."""
        self._sent_count = 0
        self._due_flags = Flag.RESEND | Flag.POLL

    def take_packets(self, flags: int) -> list[bytes]:
        """The packets to send now, and always at least one."""
        packets: list[bytes] = []
        while not packets or self._sent_count < len(self._kept):
            start, size = self._sent_count, PACKET_HEADER.size
            while self._sent_count < len(self._kept):
                if (size := size + len(self._kept[self._sent_count])) > MAX_PACKET_BYTES:
                    break
                self._sent_count += 1
            header = (flags | (self._due_flags or 0), self._expected, self.acknowledged + start)
            packets.append(encode_packet(*header, self._kept[start : self._sent_count]))
            self._due_flags = None
        self.owed_bytes = None
        return packets

    def receive(self, packet: Packet) -> list[Frame]:
        """Returns the packet's frames that are new."""
        self._release(distance(packet.ack, self.acknowledged))
        if packet.flags & Flag.RESEND:
            self._sent_count = 0
        if packet.flags & Flag.POLL:
            self._due_flags = self._due_flags or 0
        if (seen := distance(self._expected, packet.first)) < 0:
            # The packets behind a lost one are already on their way, so only the first of them asks. An empty one
            # asks again, in case that request was lost too.
            if not self._has_asked_to_resend or not packet.frames:
                self._due_flags = (self._due_flags or 0) | Flag.RESEND
            self._has_asked_to_resend = True
            return []
        self._has_asked_to_resend = False
        fresh = packet.frames[seen:]
        self._expected += len(fresh)
        if packet.frames:
            self.owed_bytes = (self.owed_bytes or 0) + sum(len(frame.payload) for frame in packet.frames)
        return fresh

    def _release(self, count: int) -> None:
        if count > len(self._kept):
            raise ProtocolError("a frame was acknowledged that was never sent")
        if count > 0:
            self.unacknowledged_bytes -= sum(map(len, self._kept[:count]))
            del self._kept[:count]
            self.acknowledged += count
            self._sent_count = max(0, self._sent_count - count)
