"""Reads the stored events, by VM, type and time."""

import math
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypedDict

from torpor._bus.connection import Bus
from torpor._bus.event_reader import OnStream, StreamSpan, count_from, read_stream
from torpor._bus.stream import Stream
from torpor._calls.request import assert_known
from torpor._concurrency.tasks import MaybeAwaitable, settled
from torpor._errors import TorporError, invalid
from torpor._generated.contract import EVENTS
from torpor._values.duration import Moment, to_time
from torpor._values.names import is_name, parse_name, token
from torpor._values.parsing import decode_json, parse, whole_number
from torpor.models import CloudEvent, TorporEvent

# How far a host's clock may be ahead of the bus's, and so how long before `since` a read starts.
SLACK_SECONDS = 60
SENDER_TYPES = ("token", "webhook", "vm", "user", "system", "unauthenticated", "unknown")
NO_END = 2**63 - 1
OnOther = Callable[[int], MaybeAwaitable[object]]


class EventOptions(TypedDict, total=False):
    vm: str | None
    type: str | None
    """An event type or a pattern, such as `vm.restored` or `exec.*`."""
    sender: str | None
    """Who caused the event, such as `token:ci` or `vm:planner`, or a type alone, such as `system`."""
    after: int | None
    """Reads only the events after this `seq`, which `stored_events` gives."""
    last: int | None
    """Reads only this many of the newest stored events."""
    since: Moment | None
    """A time, or a duration for that long ago. An event at exactly this time is included."""
    until: Moment | None
    """The end of the period, written like `since`, and also included."""
    follow: bool
    """Keeps waiting for new events, until the time `until` has passed, the loop is left or the client is closed."""


@dataclass(frozen=True)
class StoredEvent:
    event: TorporEvent
    seq: int
    """The event's position in the stream of all events."""


@dataclass(frozen=True)
class Reading:
    stream: Stream
    subject: str
    sender: tuple[str, str] | None
    since: datetime | None
    until: datetime | None
    follow: bool
    on_stream: OnStream | None
    on_other: OnOther | None

    async def between(self, first_seq: int, end_seq: int) -> AsyncGenerator[StoredEvent, None]:
        """It cannot stop early at `until`, because an event can be stored any time after it happened."""
        follow_until = (self.until.timestamp() if self.until else math.inf) if self.follow else 0
        reading = read_stream(self.stream, self.subject, range(first_seq, end_seq), follow_until, self.on_stream)
        async with aclosing(reading):
            async for message in reading:
                if not (event := decode_event(message.data)):
                    await settled(self.on_other(message.seq) if self.on_other else None)
                elif (self.since or event.time) <= event.time <= (self.until or event.time) and self._is_by_sender(
                    event
                ):
                    yield StoredEvent(event, message.seq)

    def _is_by_sender(self, event: TorporEvent) -> bool:
        return self.sender in (None, (event.authtype, ""), (event.authtype, event.authid))

    async def seq_at(self, time: float) -> int:
        """The first sequence that was written at or after that time."""
        state = (await self.stream.info()).state
        low, high = state.first_seq, state.last_seq + 1
        while low < high:
            middle = (low + high) // 2
            found = await self.stream.next(">", middle)
            low, high = (found.seq + 1, high) if found and found.time_us < time * 1e6 else (low, middle)
        return low

    async def seq_of_last(self, first_seq: int, end_seq: int, count: int) -> int:
        """The server's own count includes later writes and other messages, so the events are counted here."""
        quiet = replace(self, follow=False, on_stream=None, on_other=None)
        missing = messages = count
        while end_seq > first_seq:
            start_seq = await self._seq_with_about(first_seq, end_seq, messages)
            seqs = [stored.seq async for stored in quiet.between(start_seq, end_seq)]
            if len(seqs) >= missing:
                return seqs[-missing]
            end_seq, missing, messages = start_seq, missing - len(seqs), messages * 2
        return first_seq

    async def _seq_with_about(self, first_seq: int, end_seq: int, messages: int) -> int:
        """A sequence before `end_seq` from which the stream has between `messages` and 1.5 times as many."""
        seq, low, high = first_seq, first_seq, end_seq - 1
        while low < high:
            left = await count_from(self.stream, self.subject, seq)
            if messages <= left <= messages * 1.5:
                return seq
            low, high = (low, seq - 1) if left < messages else (seq, high)
            seq = (low + high + 1) // 2
        return low


async def stored_events(
    bus: Bus, options: EventOptions, on_stream: OnStream | None, on_other: OnOther | None
) -> AsyncGenerator[StoredEvent, None]:
    assert_known("events", options, *EventOptions.__annotations__)
    since = None if (given := options.get("since")) is None else to_time(given, "since")
    until = None if (given := options.get("until")) is None else to_time(given, "until")
    last, follow = options.get("last"), options.get("follow", False)
    if last is not None and until:
        raise TorporError("invalid_request", '"last" counts back from now. Remove it, or "until".')
    if since and until and since > until:
        raise TorporError("invalid_request", '"since" is later than "until". Swap them.')
    subject = event_subject(options.get("type"), options.get("vm"))
    sender = None if (named := options.get("sender")) is None else parse_sender(named)
    reading = Reading(Stream(bus, "TORPOR_EVENTS"), subject, sender, since, until, follow, on_stream, on_other)
    first_seq, end_seq = whole_number(options.get("after") or 0, '"after"', 0) + 1, NO_END
    if since:
        first_seq = max(first_seq, await reading.seq_at(since.timestamp() - SLACK_SECONDS))
    if last is not None:
        # The end is fixed first, so that what is stored from now on neither counts nor is added.
        state = (await reading.stream.info()).state
        await settled(on_stream(StreamSpan(state.first_seq, state.last_seq)) if on_stream else None)
        first_seq = await reading.seq_of_last(first_seq, state.last_seq + 1, whole_number(last, '"last"', 1))
        end_seq = NO_END if follow else state.last_seq + 1
    async with aclosing(reading.between(first_seq, end_seq)) as events:
        async for event in events:
            yield event


def parse_sender(text: str) -> tuple[str, str]:
    """An `authtype`, and an `authid` or else nothing."""
    kind, colon, name = str(text).partition(":")
    if kind not in (*SENDER_TYPES, "api_key") or (colon and not is_name(name)):
        raise invalid("sender", f'use TYPE:NAME or TYPE, such as "token:ci". The types are {", ".join(SENDER_TYPES)}')
    return ("api_key" if kind == "token" else kind), name


def event_subject(event_type: str | None, vm: str | None) -> str:
    kind = "*.*" if event_type is None else str(event_type).removeprefix("torpor.")
    if not re.fullmatch(r"([a-z]+|\*)\.([a-z]+|\*)", kind):
        raise invalid("event type", 'use a type such as "vm.restored" or "exec.*"')
    return f"event.{kind}.{token(None if vm is None else parse_name(vm))}"


def decode_event(data: bytes) -> TorporEvent | None:
    """None for anything else that was published there. An event that this release cannot type is a `CloudEvent`."""
    try:
        value = decode_json(data, "event")
        event = parse(CloudEvent, value, "event")
    except TorporError:
        return None
    with suppress(KeyError, ValueError):
        return EVENTS[event.type].model_validate(value)
    return event if re.fullmatch(r"torpor\.[a-z]+\.[a-z]+", event.type) else None
