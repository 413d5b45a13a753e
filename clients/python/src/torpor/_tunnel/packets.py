"""The binary packets and frames of a tunnel. docs/tunnels.md describes them."""

import struct
from enum import IntEnum
from typing import NamedTuple

VERSION = 1
PACKET_HEADER = struct.Struct("<III")
FRAME_HEADER = struct.Struct("<II")
MAX_PAYLOAD_BYTES = 128 * 1024
MAX_PACKET_BYTES = 132 * 1024
MAX_REQUEST_BYTES = 1024 * 1024
# Each side may send this much on a new stream before it gets a `window` frame.
FIRST_WINDOW_BYTES = 16 * 1024
# A sender adds no data while it has this much that the other side has not acknowledged.
MAX_UNACKNOWLEDGED_BYTES = 1024 * 1024
NUMBERS = 2**32


class Flag(IntEnum):
    RESEND = 1
    """The sender has missed frames. Send everything from its `ack` again."""
    POLL = 2
    """Answer with a packet, even an empty one."""
    HOLD = 4
    """From a client: it has work in progress, so the VM must stay awake."""
    CHECK = 8
    """From a worker, in a packet whose other fields mean nothing: the client must send a `resume` request."""


class FrameType(IntEnum):
    OPEN = 1
    MORE = 2
    DATA = 3
    STDERR = 4
    END = 5
    WINDOW = 6
    INFO = 7
    CLOSE = 8
    CONTROL = 9
    NOTE = 10


class Frame(NamedTuple):
    stream: int
    type: FrameType
    payload: bytes


class Packet(NamedTuple):
    flags: int
    ack: int
    """The number of the next frame that the sender expects."""
    first: int
    """The number of the packet's first frame. In an empty packet, that of the next frame that will be sent."""
    frames: list[Frame]


class ProtocolError(Exception):
    """The guest has broken the protocol. The message is a clause, such as "a frame is cut short"."""


def encode_frame(frame: Frame) -> bytes:
    return FRAME_HEADER.pack(frame.stream, frame.type | len(frame.payload) << 8) + frame.payload


def encode_packet(flags: int, ack: int, first: int, frames: list[bytes]) -> bytes:
    return b"".join([PACKET_HEADER.pack(VERSION | flags << 8, ack % NUMBERS, first % NUMBERS), *frames])


def decode_packet(data: bytes) -> Packet:
    if not PACKET_HEADER.size <= len(data) <= MAX_PACKET_BYTES:
        raise ProtocolError(f"a packet has {len(data)} bytes, and must have {PACKET_HEADER.size} to {MAX_PACKET_BYTES}")
    head, ack, first = PACKET_HEADER.unpack_from(data)
    if head & 0xFF != VERSION:
        raise ProtocolError(f"a packet is not of version {VERSION}")
    if head >> 8 & ~sum(Flag):
        raise ProtocolError("a packet has an unknown flag")
    frames = []
    at = PACKET_HEADER.size
    while at < len(data):
        start = at + FRAME_HEADER.size
        stream, word = FRAME_HEADER.unpack_from(data, at) if start <= len(data) else (0, 0)
        at = start + (word >> 8)
        if at > len(data):
            raise ProtocolError("a frame is cut short")
        if at - start > MAX_PAYLOAD_BYTES:
            raise ProtocolError(f"a frame is over {MAX_PAYLOAD_BYTES} bytes")
        if not FrameType.OPEN <= word & 0xFF <= FrameType.NOTE:
            raise ProtocolError(f"a frame has the unknown type {word & 0xFF}")
        frames.append(Frame(stream, FrameType(word & 0xFF), data[start:at]))
    return Packet(head >> 8, ack, first, frames)


def distance(ahead: int, behind: int) -> int:
    """How far one frame number is ahead of another. The numbers wrap around at 32 bits."""
    return (ahead - behind + 2**31) % 2**32 - 2**31
