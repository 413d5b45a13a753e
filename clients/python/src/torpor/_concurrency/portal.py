"""Lets blocking code use the async client, which runs on an event loop in a thread of its own.

The caller's thread only waits. So any number of threads may call, a caller may have a running loop of its own, and
the connection stays alive while the program is busy with other things.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import ClassVar

from torpor._concurrency.tasks import in_thread, spawn
from torpor._concurrency.waiter import Waiter
from torpor._errors import TorporError


class Facade:
    """The sync twin of an async object."""

    _twins: ClassVar[dict[type, type["Facade"]]] = {}

    def __init_subclass__(cls, of: type | None = None) -> None:
        if of:
            Facade._twins[of] = cls

    def __init__(self, inner: object, portal: "Portal") -> None:
        self._inner = inner
        self._portal = portal


class Portal:
    """One for each process. Its thread is a daemon, so a client that was left open does not block the exit."""

    _shared: ClassVar["Portal | None"] = None
    _lock: ClassVar = threading.Lock()

    @classmethod
    def shared(cls) -> "Portal":
        with cls._lock:
            if cls._shared is None or cls._shared._pid != os.getpid():
                cls._shared = cls()
            return cls._shared

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="torpor", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while True:
            # A task passes these on from a callback. Its waiter gets them, and the loop must go on for the others.
            with suppress(KeyboardInterrupt, SystemExit):
                self._loop.run_forever()

    def call(self, method: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        """Calls an async object's method, with its callbacks and its result turned into their sync forms."""
        waiter = Waiter(self._loop)
        given = {name: self._to_async(value, name, waiter) for name, value in kwargs.items()}
        return self.to_sync(self._wait(lambda: method(*args, **given), waiter))

    def to_sync(self, value: object) -> object:
        if twin := Facade._twins.get(type(value)):
            return twin(value, self)
        if isinstance(value, list):
            return [self.to_sync(item) for item in value]
        if isinstance(value, AsyncGenerator):
            return self._iterate(value)
        return self._within(value) if isinstance(value, AbstractAsyncContextManager) else value

    def _to_async(self, value: object, name: str, waiter: Waiter) -> object:
        if name == "judge" and isinstance(value, list | tuple):
            return [self._to_async(item, name, waiter) for item in value]
        if not callable(value):
            return value
        if inspect.iscoroutinefunction(value):
            raise TorporError("invalid_request", f'"{name}" is async. Give a plain function, or use torpor.aio.')

        @functools.wraps(value)
        async def callback(*args: object) -> object:
            work = functools.partial(value, *map(self.to_sync, args))
            # The functions of a race or a subscription run side by side, so they cannot share the caller's thread.
            lent = waiter.lend(work) if name.startswith("on_") or name == "resolve" else None
            return await (asyncio.wrap_future(lent) if lent else in_thread(work))

        return callback

    def _wait(self, work: Callable[[], object], waiter: Waiter | None = None) -> object:
        """Ctrl-C cancels the work and waits for its clean-up, such as a kill or a rollback. A second one leaves."""
        if os.getpid() != self._pid:
            raise TorporError("invalid_request", "This client belongs to the parent process. Connect after the fork.")
        if threading.current_thread() is self._thread:
            raise TorporError("invalid_request", "The sync client was called from async code that it runs.")
        waiter = waiter or Waiter(self._loop)
        self._loop.call_soon_threadsafe(waiter.start, work)
        try:
            waiter.wait()
        except BaseException:
            waiter.cancel()
            waiter.wait()
            raise
        finally:
            waiter.leave()
        return waiter.task.result()

    def _iterate(self, items: AsyncGenerator[object, None]) -> Generator[object, None, None]:
        end = object()
        try:
            while (item := self._wait(lambda: anext(items, end))) is not end:
                yield item
        finally:
            # The garbage collector may run this on any thread, so it must not wait.
            self._loop.call_soon_threadsafe(lambda: spawn(items.aclose()))

    @contextmanager
    def _within(self, manager: AbstractAsyncContextManager[object]) -> Generator[object, None, None]:
        """The block sees the context variables that the manager set, so that a manager within it sees them too."""

        async def enter() -> tuple[object, contextvars.Context]:
            return await manager.__aenter__(), contextvars.copy_context()

        before = contextvars.copy_context()
        entered = self._wait(enter)
        assert isinstance(entered, tuple)
        value, inside = entered
        tokens = [(each, each.set(now)) for each, now in inside.items() if before.get(each) is not now]
        try:
            yield self.to_sync(value)
        except BaseException as error:
            self._wait(functools.partial(manager.__aexit__, type(error), error, error.__traceback__))
            raise
        else:
            self._wait(lambda: manager.__aexit__(None, None, None))
        finally:
            for variable, token in tokens:
                variable.reset(token)
