"""Tasks, waits and threads. `asyncio.wait_for` is not used, as it can swallow a cancellation before Python 3.12."""

import asyncio
import contextvars
import inspect
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
MaybeAwaitable: TypeAlias = Awaitable[T] | T
Work = Coroutine[Any, Any, T]

log = logging.getLogger("torpor")
# An event loop keeps only weak references to its tasks.
running: set[asyncio.Future[Any]] = set()


def spawn(work: Work[T]) -> asyncio.Task[T]:
    """Starts a task whose failure matters only to those who await it."""
    task = asyncio.create_task(work)
    running.add(task)
    task.add_done_callback(forget)
    return task


def forget(task: asyncio.Future[T]) -> None:
    running.discard(task)
    if not task.cancelled():
        task.exception()


@contextmanager
def alongside(work: Work[T]) -> Iterator[asyncio.Task[T]]:
    """Runs `work` until the block is left."""
    task = spawn(work)
    try:
        yield task
    finally:
        task.cancel()


async def first_of(*futures: asyncio.Future[Any], seconds: float = math.inf) -> bool:
    """Waits until one is done, and cancels none. Returns False if the time ran out."""
    done, _ = await asyncio.wait(futures, timeout=min(seconds, 1e9), return_when=asyncio.FIRST_COMPLETED)
    return bool(done)


async def outcome_of(task: asyncio.Task[T]) -> T:
    """Awaits a task that goes on if this wait is cancelled."""
    await asyncio.wait([task])
    return task.result()


async def all_of(*work: Work[T]) -> list[T]:
    """Like `asyncio.gather`, but a failure cancels the others, and waits until they have ended."""
    tasks = [spawn(each) for each in work]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        return [task.result() for task in tasks if task.done()]
    finally:
        if unfinished := [task for task in tasks if task.cancel()]:
            await asyncio.wait(unfinished)


async def every(seconds: float, action: Callable[[], Work[object]]) -> None:
    """Starts `action` at this interval, and ignores its outcome."""
    while True:
        await asyncio.sleep(seconds)
        spawn(action())


async def settled(value: MaybeAwaitable[T]) -> T:
    """What a user's function gave, whether or not it is async."""
    return await value if inspect.isawaitable(value) else value


async def tell(listener: Callable[[T], MaybeAwaitable[object]] | None, value: T) -> None:
    """Calls a listener whose failure nobody could catch, and logs that failure."""
    try:
        if listener:
            await settled(listener(value))
    except Exception:
        log.exception("A listener failed")


def fulfil(outcome: Future[T], work: Callable[[], T]) -> None:
    if not outcome.set_running_or_notify_cancel():
        return
    try:
        result = work()
    except StopIteration as error:
        # An asyncio future cannot hold this, and would never settle.
        outcome.set_exception(RuntimeError(f"A function raised {error!r}"))
    except BaseException as error:
        outcome.set_exception(error)
    else:
        # This is outside the `try`, or Ctrl-C during it would be taken for a failure of `work`.
        outcome.set_result(result)


async def in_thread(work: Callable[[], T]) -> T:
    """Runs what may block for ever. Unlike a pool's thread, it holds up neither other work nor the program's exit."""
    outcome: Future[T] = Future()
    context = contextvars.copy_context()
    threading.Thread(target=lambda: context.run(fulfil, outcome, work), daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Changes:
    """Wakes those who wait for some state to change. Each then looks at the state again."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """Returns False if the time ran out first."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while not condition():
            if loop.time() >= deadline:
                return False
            waiter = loop.create_future()
            timer = None if seconds == math.inf else loop.call_later(min(deadline - loop.time(), 1e9), self.notify)
            self._waiters[waiter] = None
            try:
                await waiter
            finally:
                del self._waiters[waiter]
                if timer:
                    timer.cancel()
        return True
