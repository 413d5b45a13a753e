"""Durable subscriptions to events, replies and outbox messages."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from typing_extensions import Self

from torpor._bus.connection import Bus
from torpor._bus.consumer import Consumer, Pulled
from torpor._bus.stream import Stream
from torpor._bus.subscription_reader import SubscriptionReader
from torpor._calls.events import decode_event, event_subject
from torpor._calls.messages import Payload
from torpor._calls.request import assert_known
from torpor._concurrency.tasks import MaybeAwaitable, log, outcome_of, settled, spawn, tell
from torpor._errors import TorporError
from torpor._values.duration import from_microseconds
from torpor._values.names import parse_name, token
from torpor._values.parsing import one_of, whole_number

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 3600
Source = Literal["events", "replies", "outbox"]
handling: ContextVar[SubscriptionReader | None] = ContextVar("the subscription whose handler runs", default=None)


class SubscribeOptions(TypedDict, total=False):
    vm: str | None
    type: str | None
    """An event type or a pattern, such as `vm.restored` or `exec.*`."""
    from_: Literal["start", "now"]
    """Where a new subscription begins. The default is the start."""
    concurrency: int
    """How many items are handled at once. Above 1, order is not kept, and a failing item holds back no other."""


@dataclass(frozen=True)
class Said(Payload):
    """A reply, or a message from an agent's outbox."""

    vm: str
    id: str
    """A reply has the id of the message that it answers. An outbox message has its own."""
    content_type: str | None
    error: str | None
    """The error code, if this is the reply to a message that failed."""
    traceparent: str | None


@dataclass(frozen=True)
class Delivery:
    key: str
    """Identifies the item, and stays the same when it is delivered again."""
    time: datetime
    """When the bus stored the item."""
    attempt: int
    """Which delivery of the item this is, counted from 1."""


class Subscription:
    """Calls its handler until it is closed. Leaving a `with` block closes it."""

    def __init__(self, reader: SubscriptionReader) -> None:
        self._reader = reader
        self._reading = spawn(reader.read())

    async def close(self) -> None:
        """Stops the subscription, and waits for the handler to return. The position stays on the bus."""
        self._reader.is_stopping = True
        # A handler that closes its own subscription would wait for itself.
        if handling.get() is not self._reader:
            await self.wait()

    async def wait(self) -> None:
        """Returns once the subscription is closed or unsubscribed, or its client is closed."""
        await outcome_of(self._reading)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def consumer_of(bus: Bus, source: Source, name: str) -> Consumer:
    one_of(source, "source", "events", "replies", "outbox")
    return Consumer(Stream(bus, f"TORPOR_{source.upper()}"), f"user-{parse_name(name, 'name of a subscription')}")


async def subscribe(
    consumer: Consumer,
    source: Source,
    handler: Callable[[Any, Delivery], MaybeAwaitable[object]],
    on_error: Callable[[Exception, Delivery], MaybeAwaitable[object]] | None,
    options: SubscribeOptions,
) -> Subscription:
    assert_known("subscribe", options, *SubscribeOptions.__annotations__)
    one_of(start := options.get("from_", "start"), "from_", "start", "now")
    concurrency = whole_number(options.get("concurrency", 1), "concurrency", 1, 256)
    vm, event_type = options.get("vm"), options.get("type")
    if event_type is not None and source != "events":
        raise TorporError("invalid_request", 'Only events have a "type". Remove it.')
    subjects = {"events": event_subject(event_type, vm), "replies": f"vm.reply.{token(vm)}.*"}

    async def deliver(message: Pulled) -> float | None:
        item = decode_event(message.data) if source == "events" else to_said(message)
        delivery = Delivery(message.key, from_microseconds(message.time_us), message.deliveries)
        handling.set(reader)
        try:
            await settled(handler(item, delivery) if item else None)
        except Exception as error:
            await tell(lambda failure: (on_error or warn)(failure, delivery), error)
            return float(min(FIRST_RETRY_SECONDS * 3 ** min(message.deliveries - 1, 10), LONGEST_RETRY_SECONDS))
        return None

    reader = SubscriptionReader(consumer, subjects.get(source, f"vm.outbox.{token(vm)}"), concurrency, deliver)
    await reader.open(from_now=start == "now")
    return Subscription(reader)


def warn(error: Exception, _: Delivery) -> None:
    log.warning("A subscription's handler failed, and is tried again", exc_info=error)


def to_said(message: Pulled) -> Said:
    header = message.header
    vm, *rest = message.subject.split(".")[2:]
    said_id = rest[0] if rest else header("Torpor-Id") or ""
    return Said(message.data, vm, said_id, header("Content-Type"), header("Torpor-Error"), header("traceparent"))
