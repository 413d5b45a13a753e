"""Reads the log of webhook deliveries. "Webhooks" in docs/protocol.md has its format."""

import hashlib
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from torpor._bus.connection import Bus
from torpor._bus.stream import Message, Stream
from torpor._generated.contract import WEBHOOK_LOG_LIMITS
from torpor._values.names import sha256, to_utf8, token
from torpor._values.parsing import parse_stored
from torpor.models import DeliveryRecord

DELIVERIES, NOISE = "TORPOR_DELIVERIES", "TORPOR_NOISE"


@dataclass(frozen=True)
class LogEntry:
    key: str
    time_us: int
    record: DeliveryRecord


@dataclass(frozen=True)
class LogFilter:
    hook: str | None = None
    id: str | None = None
    outcome: str | None = None
    since_us: int = 0
    before_us: float = math.inf


async def get_entry(bus: Bus, key: str) -> LogEntry | None:
    for name in (DELIVERIES, NOISE):
        if message := await Stream(bus, name).at(key):
            return entry_of(message)
    return None


async def list_entries(bus: Bus, stream: str, wanted: LogFilter, limit: int) -> list[LogEntry]:
    """The newest entries of one stream. The subjects of noise have no id, so a search there reads each entry."""
    own_id = wanted.id and cut(wanted.id)
    hook, outcome = token(wanted.hook), token(wanted.outcome)
    id_key = sha256(own_id)[:16] if own_id else "*"
    subject = f"torpor.noise.{hook}.{outcome}" if stream == NOISE else f"torpor.delivery.{hook}.*.{id_key}.{outcome}"
    entries: list[LogEntry] = []
    async with aclosing(newest_first(Stream(bus, stream), subject, wanted.before_us)) as messages:
        async for message in messages:
            if message.time_us < wanted.since_us:
                break
            entry = entry_of(message)
            if not own_id or to_utf8(entry.record.id or "") == to_utf8(own_id):
                entries.append(entry)
            if len(entries) == limit:
                break
    return entries


async def read_payload(bus: Bus, record: DeliveryRecord) -> bytes | None:
    """None if the entry has none, or if a part has been removed to make room."""
    if not record.payload:
        return None
    stream, digest = Stream(bus, "TORPOR_PAYLOADS"), record.payload.digest
    parts = [await stream.last(f"torpor.payload.{token(digest)}.{index}") for index in range(record.payload.parts)]
    whole = b"".join(part.data for part in parts if part)
    return whole.partition(b"\n")[2] if hashlib.sha256(whole).hexdigest()[:32] == digest else None


async def newest_first(stream: Stream, subject: str, before_us: float) -> AsyncGenerator[Message, None]:
    """JetStream only finds the first match at or after a sequence, so this halves the range, later half first."""
    pending: list[Message | tuple[int, int]] = [(1, (await stream.info()).state.last_seq)]
    while pending:
        if isinstance(item := pending.pop(), Message):
            yield item
            continue
        first, last = item
        oldest = await stream.next(subject, first) if first <= last else None
        if oldest and oldest.seq <= last and oldest.time_us < before_us:
            middle = (oldest.seq + last) // 2
            pending += [oldest, (oldest.seq + 1, middle), (middle + 1, last)]


def cut(text: str) -> str:
    """An entry keeps so many UTF-16 units of an id."""
    units = text.encode("utf-16-le", "surrogatepass")[: 2 * WEBHOOK_LOG_LIMITS.text_characters]
    return units.decode("utf-16-le", "surrogatepass")


def entry_of(message: Message) -> LogEntry:
    record = parse_stored(DeliveryRecord, message.data, "entry of the webhook log")
    return LogEntry(message.key, message.time_us, record)
