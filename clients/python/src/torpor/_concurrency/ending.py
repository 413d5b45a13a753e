import asyncio
from collections.abc import Callable

from torpor._concurrency.tasks import T, Work, spawn


class Ending:
    """The end of something that many calls depend on, such as a connection or a branch of a race."""

    def __init__(self) -> None:
        self.reason: Exception | None = None
        self._listeners: dict[object, Callable[[Exception], object]] = {}

    def end(self, reason: Exception) -> None:
        if self.reason is None:
            self.reason = reason
            for listener in list(self._listeners.values()):
                listener(reason)

    def raise_if_ended(self) -> None:
        if self.reason is not None:
            raise self.reason

    def listen(self, listener: Callable[[Exception], object]) -> Callable[[], object]:
        """Returns the function that removes the listener."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)

    async def guard(self, work: Work[T]) -> T:
        """Runs `work`. At the end it is cancelled, and once it has cleaned up the reason is raised."""
        if self.reason is not None:
            work.close()
            raise self.reason
        task = spawn(work)
        remove = self.listen(lambda _: task.cancel())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            # A second cancellation would interrupt the clean-up that the first began.
            remove()
            if self.reason is None:
                task.cancel()
            await asyncio.wait([task])
            raise
        finally:
            remove()
        if task.cancelled():
            self.raise_if_ended()
        return task.result()
