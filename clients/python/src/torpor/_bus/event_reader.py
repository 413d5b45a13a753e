"""Reads the stream of events through a temporary consumer, and opens another wherever a delivery may be missing."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from torpor._bus.connection import UnansweredError
from torpor._bus.consumer import NANOSECONDS, Consumer, Pulled
from torpor._bus.dial import RETRY_SECONDS
from torpor._bus.stream import Stream
from torpor._concurrency.tasks import MaybeAwaitable, settled
from torpor._errors import TorporError, has_code

BATCH = 500
SHORTEST_PULL_SECONDS, LONGEST_PULL_SECONDS = 1, 5
INACTIVE_SECONDS = 30
# A read gives up after this many failures in a row. A reader that follows waits out any outage.
MAX_FAILURES = 20
WAS_RESET = "The stream of events was reset, or has lost its last messages. Read it again from its start."


@dataclass(frozen=True)
class StreamSpan:
    """The sequences of the oldest message that the bus still has, and of the newest that it ever had."""

    first_seq: int
    last_seq: int


OnStream = Callable[[StreamSpan], MaybeAwaitable[object]]


async def read_stream(
    stream: Stream, subject: str, seqs: range, follow_until: float, on_stream: OnStream | None
) -> AsyncGenerator[Pulled, None]:
    """Until the wall-clock time `follow_until`, it waits for new messages. Afterwards it ends with what is stored."""
    read_seq, stop_seq, failures, has_begun = 0, seqs.stop, 0, False
    while stream.bus.closed.reason is None:
        is_following = time.time() < follow_until
        seq = max(seqs.start, read_seq + 1)
        try:
            state = (await stream.info()).state
            if not is_following:
                stop_seq = min(stop_seq, state.last_seq + 1)
            if on_stream:
                await settled(on_stream(StreamSpan(state.first_seq, state.last_seq)))
            if state.last_seq < read_seq:
                raise TorporError("conflict", WAS_RESET)
            if not is_following:
                seq = stored.seq if (stored := await stream.next(subject, seq)) else stop_seq
            if seq >= stop_seq:
                return
            consumer, _ = await open_consumer(stream, subject, seq)
            has_begun = True
            async with aclosing(pull_all(consumer, follow_until)) as messages:
                async for message in messages:
                    if message.seq >= stop_seq:
                        return
                    # A consumer that is to start beyond the end of its stream starts at the end.
                    if message.seq >= seq:
                        yield message
                    read_seq, failures = message.seq, 0
                    # The server's count of what is left can be too low, so the stream is asked for a next message too.
                    seems_done = message.pending == 0 and time.time() >= follow_until
                    if read_seq + 1 >= stop_seq or (seems_done and not await stream.next(subject, read_seq + 1)):
                        return
        except TorporError as error:
            if stream.bus.closed.reason is error:
                return
            failures += 1
            if is_following:
                is_transient = has_begun and has_code(error, "bus_unavailable", "no_host")
            else:
                is_transient = isinstance(error, UnansweredError) and failures <= MAX_FAILURES
            if not is_transient:
                raise
            await asyncio.sleep(RETRY_SECONDS)


async def count_from(stream: Stream, subject: str, seq: int) -> int:
    """About how many messages there are from `seq` on. A new consumer tells this without reading them."""
    consumer, pending = await open_consumer(stream, subject, seq)
    consumer.delete_soon()
    return pending


async def open_consumer(stream: Stream, subject: str, seq: int) -> tuple[Consumer, int]:
    consumer = Consumer(stream, f"reader-{uuid.uuid4()}")
    config = {
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": seq,
        "ack_policy": "none",
        "inactive_threshold": INACTIVE_SECONDS * NANOSECONDS,
        "mem_storage": True,
        "num_replicas": 1,
    }
    return consumer, (await consumer.create(subject, config)).num_pending


async def pull_all(consumer: Consumer, follow_until: float) -> AsyncGenerator[Pulled, None]:
    """Ends when a delivery may have been missed, or none comes and there is no more time to wait."""
    count = 0
    try:
        while True:
            seconds = min(max(follow_until - time.time(), SHORTEST_PULL_SECONDS), LONGEST_PULL_SECONDS)
            batch = await consumer.pull(BATCH, seconds)
            for message in batch:
                count += 1
                if message.consumer_seq != count:
                    return
                yield message
            if not batch:
                info = await consumer.info() if time.time() < follow_until else None
                if not info or info.delivered.consumer_seq != count:
                    return
    finally:
        consumer.delete_soon()
