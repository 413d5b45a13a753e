import asyncio
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from torpor._concurrency.tasks import fulfil, settled, spawn
from torpor._errors import TorporError

# On Windows, Ctrl-C does not interrupt a wait that has no time limit.
WAKE_SECONDS = 0.2


class Waiter:
    """A thread that waits for one call, and meanwhile runs that call's listeners."""

    task: asyncio.Task[object]

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._is_done = self._is_cancelled = False

    def start(self, work: Callable[[], object]) -> None:
        async def run() -> object:
            return await settled(work())

        self.task = spawn(run())
        self.task.add_done_callback(lambda _: self.leave())

    def lend(self, work: Callable[[], object]) -> Future[object] | None:
        """Has the waiting thread run `work`. Returns None if it waits no longer."""
        outcome: Future[object] = Future()
        with self._lock:
            if self._is_done:
                return None
            self._jobs.put(functools.partial(self._run, outcome, work))
        return outcome

    def _run(self, outcome: Future[object], work: Callable[[], object]) -> None:
        """Ctrl-C in a listener is meant for the whole call, so it is raised here and not passed to the call."""
        interruptions: list[BaseException] = []

        def guarded() -> object:
            try:
                return work()
            except (KeyboardInterrupt, SystemExit) as interruption:
                interruptions.append(interruption)
                self.cancel()
                raise TorporError("cancelled", "The call was interrupted.") from None

        fulfil(outcome, guarded)
        if interruptions:
            raise interruptions[0]

    def cancel(self) -> None:
        """Only the first call counts, as a second cancellation would interrupt the clean-up."""
        if not self._is_cancelled:
            self._is_cancelled = True
            self._loop.call_soon_threadsafe(lambda: self.task.cancel())

    def wait(self) -> None:
        while not (self._is_done and self._jobs.empty()):
            with suppress(queue.Empty):
                self._jobs.get(timeout=WAKE_SECONDS)()

    def leave(self) -> None:
        with self._lock:
            self._is_done = True
            self._jobs.put(lambda: None)
