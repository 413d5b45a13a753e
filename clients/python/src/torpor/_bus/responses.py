"""Stores a command or a message, and waits for its result or reply."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from torpor._bus.connection import Bus, Headers
from torpor._bus.jetstream import submit
from torpor._bus.stream import Content, Stream
from torpor._concurrency.tasks import Changes, T, Work, alongside
from torpor._errors import TorporError
from torpor._values.names import token

# A subscription misses what is published during an outage, so the stream is also read this often.
POLL_SECONDS = 1
Kind = Literal["result", "reply"]
PLACES = {"result": ("TORPOR_RESULTS", "result"), "reply": ("TORPOR_REPLIES", "vm.reply")}


async def submit_command(bus: Bus, subject: str, data: bytes, headers: Headers) -> None:
    try:
        await submit(bus, subject, data, headers)
    except TorporError as error:
        # A delete frees space, so it must work when the inbox's stream is full. It then goes to a stream of its own.
        if error.code != "queue_full" or not subject.endswith(".delete"):
            raise
        await submit(bus, f"urgent.{subject}", data, headers)


async def wait_for_response(
    bus: Bus, kind: Kind, name: str, request_id: str, seconds: float, send: Callable[[], Work[None]] | None
) -> Content | None:
    """Listens, and then calls `send`. Without it, this waits for an earlier request. None if the time ran out."""
    stream, prefix = PLACES[kind]
    subject = f"{prefix}.{token(name)}.{token(request_id)}"
    outcomes: list[Content | Exception] = []
    changes = Changes()

    def finish(outcome: Content | Exception) -> None:
        outcomes.append(outcome)
        changes.notify()

    async def poll() -> None:
        await asyncio.sleep(POLL_SECONDS if send else 0)
        while True:
            # A failed read is harmless: the next one tries again, and a user who may not read hears the subscription.
            with suppress(TorporError):
                if stored := await Stream(bus, stream).last(subject):
                    return finish(stored)
            await asyncio.sleep(POLL_SECONDS)

    remove = bus.closed.listen(finish)
    try:
        async with bus.listening(subject, lambda message: finish(Content(message.headers or {}, message.data)), finish):
            if send:
                await send()
            with alongside(poll()):
                await changes.until(lambda: outcomes, seconds)
    finally:
        remove()
    if isinstance(outcome := outcomes[0] if outcomes else None, Exception):
        raise outcome
    return outcome


async def follow_chunks(
    bus: Bus, vm: str, message_id: str, until: Work[T], on_chunk: Callable[[Content], Work[None]]
) -> T:
    """Passes on a message's chunks in order. Once `until` has ended, it reads the rest and returns its value."""
    subject = f"vm.chunk.{token(vm)}.{token(message_id)}"
    changes = Changes()
    news = asyncio.Event()

    def notify(_: object) -> None:
        news.set()
        changes.notify()

    with alongside(until) as answered:
        answered.add_done_callback(notify)
        async with bus.listening(subject, notify, notify):
            seq = 0
            while True:
                is_over = answered.done()
                news.clear()
                async for message in Stream(bus, "TORPOR_CHUNKS").each(subject, seq):
                    seq = message.seq + 1
                    await on_chunk(message)
                if is_over:
                    return answered.result()
                await changes.until(news.is_set, POLL_SECONDS)
