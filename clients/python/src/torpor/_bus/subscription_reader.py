"""Reads one durable consumer of events, replies or the outbox. The bus keeps its position."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress

from torpor._bus.consumer import NANOSECONDS, Consumer, ConsumerInfo, Pulled
from torpor._bus.jetstream import JetStreamError
from torpor._concurrency.tasks import Work, all_of, alongside
from torpor._errors import TorporError
from torpor._values.duration import to_microseconds
from torpor._values.parsing import encode_json

# After a reader dies, its messages go to the next reader this much later.
ACK_WAIT_SECONDS = 10
# Closing a subscription waits for its pulls to end.
PULL_SECONDS = 1
RETRY_SECONDS = 1
# In an unordered subscription, this many messages can wait for a retry before later ones are held back.
MAX_UNFINISHED = 10_000
Handle = Callable[[Pulled], Work[float | None]]
"""Returns the seconds until the message is to be delivered again, or None to acknowledge it."""


class SubscriptionReader:
    _info: ConsumerInfo

    def __init__(self, consumer: Consumer, subject: str, concurrency: int, handle: Handle) -> None:
        self.is_stopping = False
        self._consumer, self._subject, self._concurrency, self._handle = consumer, subject, concurrency, handle
        self._bus = consumer.stream.bus
        # In an ordered subscription, the sequence and time of the last message that was handled.
        self._handled = (0, 0)

    async def open(self, from_now: bool) -> None:
        """Creates the consumer unless it exists."""
        max_unfinished = 1 if self._concurrency == 1 else MAX_UNFINISHED
        config: dict[str, object] = {
            "durable_name": self._consumer.name,
            # The id tells this consumer from a later one of the same name. A server's restart shifts `created`.
            "metadata": {"id": str(uuid.uuid4())},
            "deliver_policy": "by_start_sequence" if from_now else "all",
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT_SECONDS * NANOSECONDS,
            "max_ack_pending": max_unfinished,
            "max_deliver": -1,
        }
        if from_now:
            config["opt_start_seq"] = (await self._consumer.stream.info()).state.last_seq + 1
        try:
            info = await self._consumer.info() or await self._consumer.create(self._subject, config)
        except JetStreamError:
            # Of two subscribers that create the consumer at once, the loser takes the winner's.
            if not (winner := await self._consumer.info()):
                raise
            info = winner
        if (info.config.filter_subject, info.config.max_ack_pending) != (self._subject, max_unfinished):
            problem = "A subscription of that name exists with another filter or order."
            raise TorporError("conflict", f"{problem} Unsubscribe it, or use another name.")
        self._info = info

    async def read(self) -> None:
        """Returns once it is stopping or the consumer is deleted, and running handlers have ended."""
        await all_of(*(self._pull() for _ in range(self._concurrency)))

    def _is_over(self) -> bool:
        return self.is_stopping or self._bus.closed.reason is not None

    async def _pull(self) -> None:
        while not self._is_over():
            try:
                for message in await self._consumer.pull(1, PULL_SECONDS):
                    await self._work(message)
            except TorporError:
                # Whatever was not acknowledged comes again.
                if not self._is_over() and self._bus.is_connected:
                    with suppress(TorporError):
                        await self._find_again()
                if not self._is_over():
                    await asyncio.sleep(RETRY_SECONDS)

    async def _work(self, message: Pulled) -> None:
        async def beat() -> None:
            while True:
                await asyncio.sleep(ACK_WAIT_SECONDS / 3)
                self._bus.post(message.ack_subject, b"+WPI")

        with alongside(beat()):
            delay = 0 if self._is_over() else await self._handle_unless_stale(message)
        refusal = b"-NAK " + encode_json({"delay": int(delay * NANOSECONDS)}) if delay else b"-NAK"
        await self._bus.request(message.ack_subject, b"+ACK" if delay is None else refusal)

    async def _handle_unless_stale(self, message: Pulled) -> float | None:
        if await self._is_stale(message):
            return None
        delay = await self._handle(message)
        if delay is None and self._concurrency == 1:
            self._handled = (message.seq, message.time_us)
        return delay

    async def _is_stale(self, message: Pulled) -> bool:
        """True for a message that this reader has handled, or that is older than the subscription's start.

        nats-server 2.10 rewrites a consumer's position in place. If it stops in the middle of that, it forgets the
        position and delivers the whole stream again.
        """
        before_start = (self._info.config.opt_start_seq - 1, to_microseconds(self._info.created))
        if all(message.seq > seq or message.time_us > time_us for seq, time_us in (before_start, self._handled)):
            return False
        # Someone who unsubscribes and subscribes again wants to hear everything again.
        current = await self._consumer.info()
        return current is not None and id_of(current) == id_of(self._info)

    async def _find_again(self) -> None:
        """Stops if the consumer was unsubscribed. If it was lost with its whole stream, it is created again."""
        if info := await self._consumer.info():
            self.is_stopping |= info.config.filter_subject != self._subject
        elif (await self._consumer.stream.info()).created > self._info.created:
            await self.open(from_now=False)
        else:
            self.is_stopping = True


def id_of(info: ConsumerInfo) -> str | None:
    return (info.config.metadata or {}).get("id")
