"""The tunnel's codec, its resends and its windows, with no bus."""

import asyncio
import random

import pytest

from torpor._tunnel.endpoint import Endpoint
from torpor._tunnel.fields import Fields, encode_fields
from torpor._tunnel.packets import (
    Flag,
    Frame,
    FrameType,
    Packet,
    ProtocolError,
    decode_packet,
    encode_frame,
    encode_packet,
)
from torpor._tunnel.sequencer import Sequencer
from torpor._workbench.characters import WholeCharacters


def test_a_packet_has_the_documented_bytes():
    frame = Frame(2, FrameType.OPEN, encode_fields({"op": "a", "n": [1, b"\xff"], "on": True, "off": False}))
    data = encode_packet(Flag.HOLD, 1, 2**32 + 3, [encode_frame(frame)])
    fields = b"\x02op\x01\0\0\0a\x01n\x01\0\0\x001\x01n\x01\0\0\0\xff\x02on\x01\0\0\x001"
    assert data == bytes.fromhex("01040000 01000000 03000000 02000000 011e0000") + fields
    assert decode_packet(data) == Packet(Flag.HOLD, 1, 3, [frame])
    assert Fields(fields).values == {"op": [b"a"], "n": [b"1", b"\xff"], "on": [b"1"]}


def test_a_damaged_packet_is_read_whole_or_refused():
    rng = random.Random(1)
    good = encode_packet(0, 0, 0, [encode_frame(Frame(1, FrameType.INFO, encode_fields({"a": "b"})))] * 2)
    refused = 0
    for _ in range(5000):
        data = bytearray(good[: rng.randint(1, len(good))])
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            packet = decode_packet(bytes(data))
            assert encode_packet(*packet[:3], [encode_frame(each) for each in packet.frames]) == data
            for frame in packet.frames:
                Fields(frame.payload)
        except ProtocolError:
            refused += 1
    assert 1000 < refused < 5000


@pytest.mark.parametrize("first_number", [0, 2**32 - 50])
def test_each_frame_arrives_once_and_in_order_over_a_lossy_path(first_number):
    rng = random.Random(first_number)
    sender, receiver = Sequencer(first_number), Sequencer(first_number)
    sent = [Frame(1, FrameType.DATA, rng.randbytes(rng.choice([1, 70_000]))) for _ in range(200)]
    received = []
    for step in range(1000):
        if step < len(sent):
            sender.push(sent[step])
        for source, target in [(sender, receiver), (receiver, sender)]:
            for packet in source.take_packets(Flag.POLL):
                if rng.random() > 0.3:
                    received += target.receive(decode_packet(packet))
    assert (received, sender.unacknowledged_bytes) == (sent, 0)


def test_a_stream_keeps_to_its_windows():
    async def main():
        packets = []
        endpoint = Endpoint(packets.append, lambda: 0)
        stream = endpoint.open({"op": "write"}, 64 * 1024, lambda _: None)
        writing = asyncio.create_task(stream.write(bytes(20_000)))

        def sent():
            endpoint.flush()
            frames = [frame for packet in packets for frame in decode_packet(packet).frames]
            return sum(len(frame.payload) for frame in frames if frame.type == FrameType.DATA)

        await asyncio.sleep(0)
        assert (sent(), writing.done()) == (16 * 1024, False)
        endpoint.receive(Packet(0, 0, 0, [Frame(1, FrameType.WINDOW, (20_000).to_bytes(8, "little"))]))
        assert (await writing, sent()) == (True, 20_000)
        with pytest.raises(ProtocolError, match="more than its window"):
            endpoint.receive(Packet(0, 0, 1, [Frame(1, FrameType.DATA, bytes(64 * 1024 + 1))]))

    asyncio.run(main())


def test_text_is_never_cut_inside_a_character():
    data = "aé€😀".encode()
    for cut in range(len(data)):
        characters = WholeCharacters()
        assert characters.add(data[:cut]).decode() + characters.add(data[cut:]).decode() == "aé€😀"
    characters.restart(b"", is_after_loss=True)
    assert characters.add(data[4:]).decode() == "😀"
