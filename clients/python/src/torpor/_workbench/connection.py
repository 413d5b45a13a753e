"""Joins one local TCP connection to a port of the guest. It keeps the VM awake only while it has work."""

import asyncio
from collections.abc import AsyncGenerator

from torpor._calls.context import VmContext
from torpor._calls.request import Request
from torpor._concurrency.tasks import alongside
from torpor._tunnel.call import Call
from torpor._tunnel.packets import FrameType

# It is small, because thousands of connections may each have this much unread.
WINDOW_BYTES = 64 * 1024
# How long a connection counts as work after the client's last data, and after the guest's.
ANSWER_WAIT_SECONDS, AFTER_DATA_SECONDS = 600, 30


class Connection:
    def __init__(
        self, context: VmContext, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.is_half_answered = False
        self._call = Call(context, {"op": "connect", "port": port}, Request(), WINDOW_BYTES)
        self._reader, self._writer = reader, writer
        self._work: asyncio.TimerHandle | None = None
        self._has_guest_ended = False

    async def carry(self) -> None:
        """Returns when the connection has ended. It raises unless both sides ended it in order."""
        async with self._call as call:
            self._work_for(AFTER_DATA_SECONDS)
            try:
                with alongside(call.feed(self._from_client())):
                    await call.cancelled.guard(self._to_client())
            finally:
                if self._work:
                    self._work.cancel()

    async def _to_client(self) -> None:
        while frame := await self._call.next():
            if frame.type == FrameType.DATA:
                self._work_for(AFTER_DATA_SECONDS)
                self.is_half_answered = True
                self._writer.write(frame.payload)
                await self._writer.drain()
            elif frame.type == FrameType.END:
                if self._work:
                    self._work_for(AFTER_DATA_SECONDS)
                self.is_half_answered, self._has_guest_ended = False, True
                self._writer.write_eof()

    async def _from_client(self) -> AsyncGenerator[bytes, None]:
        while data := await self._reader.read(WINDOW_BYTES):
            self._work_for(AFTER_DATA_SECONDS if self._has_guest_ended else ANSWER_WAIT_SECONDS)
            yield data
        # The end of an idle connection is no reason to wake the VM. The call stays, so that at the next wake the
        # server gets an orderly end and not a reset.
        if not self._work and self._call.is_vm_asleep:
            self._writer.close()

    def _work_for(self, seconds: float) -> None:
        if self._work:
            self._work.cancel()
        self._work = asyncio.get_running_loop().call_later(seconds, self._rest)
        self._call.set_hold(True)

    def _rest(self) -> None:
        self._work = None
        self._call.set_hold(False)
