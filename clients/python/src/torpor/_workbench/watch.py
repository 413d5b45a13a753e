"""Follows the changes in a guest's folder. A watch is not work: the VM may hibernate, and it goes on after the wake."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

from typing_extensions import Self

from torpor._concurrency.tasks import MaybeAwaitable, first_of, outcome_of, settled, spawn, tell
from torpor._errors import TorporError
from torpor._tunnel.call import Call
from torpor._tunnel.packets import ProtocolError
from torpor._tunnel.records import RecordReader

ChangeType = Literal["create", "write", "remove", "rename", "chmod"]


@dataclass(frozen=True)
class FileEvent:
    name: str
    """Relative to the watched folder, and empty for that folder itself."""
    type: ChangeType
    """A move is a `rename` of the old name, and a `create` of the new one."""


OnEvent = Callable[[FileEvent], MaybeAwaitable[object]]
OnExit = Callable[[Exception | None], MaybeAwaitable[object]]


class Watch:
    """The watch of one folder. Leaving a `with` block stops it."""

    def __init__(self, call: Call, on_event: OnEvent, on_exit: OnExit | None) -> None:
        self._call = call
        self._stopping = TorporError("cancelled", "The watch was stopped.")
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._ended = spawn(self._run(on_event, on_exit))

    async def stop(self) -> None:
        self._call.cancel(self._stopping)

    async def wait(self) -> None:
        """Returns after `stop()`, and raises any other reason for the watch's end."""
        await outcome_of(self._ended)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _run(self, on_event: OnEvent, on_exit: OnExit | None) -> None:
        failure = None
        try:
            async with self._call:
                await self._follow(RecordReader(self._call.read), on_event)
        except Exception as error:
            failure = None if self._call.cancelled.reason is self._stopping else error
        if self._started.done():
            spawn(tell(on_exit, failure))
        if failure:
            raise failure

    async def _follow(self, reader: RecordReader, on_event: OnEvent) -> None:
        if await reader.next():
            self._call.set_hold(False)
            self._started.set_result(None)
        while fields := await reader.next():
            self._call.cancelled.raise_if_ended()
            change = cast(ChangeType, fields.text("type", "create|write|remove|rename|chmod"))
            await settled(on_event(FileEvent(fields.path("name"), change)))
        raise ProtocolError("a watch has ended for no reason")


async def start_watch(call: Call, on_event: OnEvent, on_exit: OnExit | None) -> Watch:
    """Returns once the guest watches."""
    watch = Watch(call, on_event, on_exit)
    try:
        await first_of(watch._started, watch._ended)
    except asyncio.CancelledError:
        await watch.stop()
        raise
    if not watch._started.done():
        await watch.wait()
    return watch
