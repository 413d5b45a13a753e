"""Runs async handlers. asyncio is slow to load and most agents do without, so it is imported only when it is needed."""

import contextlib
import sys
import threading
from typing import Any, Callable, List, TypeVar

from ._api import Cancelled

T = TypeVar("T")


class EventLoop:
    """One loop for all handlers. Each handler has a thread that waits for it, and one of those runs the loop."""

    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.new_event_loop()
        self._changed = threading.Condition()
        self._is_running = False

    def run(self, coroutine: Any, on_task: Callable[[Callable[[], Any]], None]) -> Any:
        """`on_task` gets the function that cancels the coroutine from any thread."""
        ended: List[Any] = []

        def end(task: Any) -> None:
            ended.append(task)
            self._loop.stop()

        def start() -> None:
            task = self._loop.create_task(coroutine)
            task.add_done_callback(end)
            on_task(lambda: self._loop.call_soon_threadsafe(task.cancel))

        self._loop.call_soon_threadsafe(start)
        while self._take_turn(ended):
            try:
                self._loop.run_forever()
            finally:
                with self._changed:
                    self._is_running = False
                    self._changed.notify_all()
        if ended[0].cancelled():
            raise Cancelled("The message was cancelled.")
        return ended[0].result()

    def _take_turn(self, ended: List[Any]) -> bool:
        """Waits until this thread's task has ended, or until it is this thread's turn to run the loop."""
        with self._changed:
            self._changed.wait_for(lambda: ended or not self._is_running)
            if not ended:
                self._is_running = True
            return not ended


def is_in_event_loop() -> bool:
    with contextlib.suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False


async def in_thread(work: Callable[[], T]) -> T:
    """Each call has its own thread. The loop's few workers would all be taken by waits that can last for days."""
    import asyncio
    import concurrent.futures

    outcome: Any = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
