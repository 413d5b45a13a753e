"""Reads dead letters. While their stream has no room, a letter is held in another, and its body stays in the inbox."""

import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from torpor._bus.connection import Bus
from torpor._bus.inbox import PARTS_HEADER, read_parts
from torpor._bus.stream import Content, Message, Stream
from torpor._errors import TorporError, invalid
from torpor._values.names import token
from torpor._values.parsing import parse_stored
from torpor.models import DeadLetter, ErrorBody

# A list adds this to the sequences of held letters, so that they come last.
HELD_SEQ = 2**48


@dataclass(frozen=True)
class LetterContent:
    """The message that a dead letter holds, and why it was not delivered."""

    id: str
    headers: list[tuple[str, str]]
    error: ErrorBody
    attempts: int
    data: bytes


async def each_letter(bus: Bus, vm: str | None, after: int) -> AsyncGenerator[tuple[str, DeadLetter], None]:
    """The letters of one VM or of all, each with its key."""
    places = [("TORPOR_DEAD", "dead.letter", after), ("TORPOR_HELD", "torpor.held", after - HELD_SEQ)]
    for stream, prefix, seq in places:
        async for message in Stream(bus, stream).each(f"{prefix}.{token(vm)}.*", seq + 1):
            yield message.subject.rpartition(".")[2], parse_stored(DeadLetter, message.data, "dead letter")


async def read_letter(bus: Bus, vm: str, key: str) -> LetterContent:
    if not (isinstance(key, str) and re.fullmatch(r"[0-9]{1,20}-[0-9]{1,20}", key)):
        raise invalid("letter", 'use the "letter" that the list shows')
    # A letter that moves is written to its new place before it leaves the old, so the old is read first.
    found = await find_held(bus, vm, key) or await find_stored(bus, vm, key)
    if not found:
        raise TorporError("not_found", f'{vm} has no dead letter {key}. List them with "torpor letter ls".')
    letter, data = parse_stored(DeadLetter, found[0].data, "dead letter"), found[1].data
    # A route's options can hold the values of variables, which the right to read a letter does not cover.
    headers = [(name, value) for name, value in letter.headers if name.lower() != "torpor-options"]
    if (parts := Content(dict(headers), data).header(PARTS_HEADER)) is not None:
        data = await read_parts(bus, vm, parts)
    return LetterContent(letter.id, headers, letter.error, letter.attempts, data)


async def find_held(bus: Bus, vm: str, key: str) -> tuple[Message, Message] | None:
    letter = await Stream(bus, "TORPOR_HELD").last(f"torpor.held.{token(vm)}.{key}")
    body = await Stream(bus, "TORPOR_INBOX").at(key) if letter else None
    return (letter, body) if letter and body else None


async def find_stored(bus: Bus, vm: str, key: str) -> tuple[Message, Message] | None:
    dead = Stream(bus, "TORPOR_DEAD")
    letter, body = [await dead.last(f"dead.{part}.{token(vm)}.{key}") for part in ("letter", "body")]
    return (letter, body) if letter and body else None
