"""One call to a guest: a stream of the VM's tunnel, with the options that every request takes."""

import asyncio
import math
from collections.abc import Callable
from contextlib import aclosing

from torpor._bus.jetstream import until_connected
from torpor._calls.context import VmContext
from torpor._calls.live_exec import WAIT_IS_OVER
from torpor._calls.request import Request
from torpor._calls.submit import explain_delay
from torpor._concurrency.ending import Ending
from torpor._concurrency.streams import Input, pieces_of
from torpor._concurrency.tasks import Changes, spawn
from torpor._errors import TorporError, has_code
from torpor._tunnel.failures import blame_guest, failure_in
from torpor._tunnel.fields import Fields, FieldsInput
from torpor._tunnel.packets import Frame, FrameType, ProtocolError
from torpor._tunnel.stream import TunnelStream
from torpor._tunnel.tunnel import Tunnel
from torpor._values.duration import duration_text, positive_seconds
from torpor._values.parsing import MIB

# A cancelled call ends once the guest has ended it, or after this long.
CANCEL_SECONDS = 3
# How many tunnels a call tries, if each turns out to have ended before the call was sent.
MAX_TUNNELS = 3
# These can last for ever, so a call that waited for its turn behind them might never start.
LASTING = ("run", "attach", "stop", "connect", "watch")


class Call:
    """Entering it wakes the VM if need be, and starts the call. Leaving it early cancels the call in the guest."""

    _stream: TunnelStream

    def __init__(self, context: VmContext, fields: FieldsInput, request: Request, window_bytes: int = MIB) -> None:
        self.cancelled = Ending()
        self._context, self._fields, self._request, self._window_bytes = context, fields, request, window_bytes
        self._seconds = positive_seconds(request.wait_or("never"), "wait")
        self._tunnel: Tunnel | None = None
        self._outcome: Fields | Exception | None = None
        self._changes = Changes()
        self._clean_ups: list[Callable[[], object]] = []
        self._is_started = self._is_holding = False

    async def __aenter__(self) -> "Call":
        try:
            self._context.stopped.raise_if_ended()
            self._clean_ups.append(self._context.stopped.listen(self.cancel))
            if self._seconds != math.inf:
                self._clean_ups.append(spawn(self._time_out()).cancel)
            await self.cancelled.guard(self._start())
        except BaseException:
            await self.__aexit__(None, None)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, *__: object) -> None:
        if self._outcome is None:
            self.cancel(TorporError("cancelled", "The call was cancelled."))
            await self._changes.until(self._has_ended)
        if isinstance(error, ProtocolError):
            raise blame_guest(self._context.name, error) from error

    @property
    def is_vm_asleep(self) -> bool:
        return self._tunnel is not None and self._tunnel.state == "asleep"

    async def result(self) -> Fields:
        """The fields of the guest's `close`. They come even while earlier frames are unread."""
        await self._changes.until(self._has_ended)
        self.cancelled.raise_if_ended()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    async def next(self) -> Frame | None:
        """None after the last frame of a call that succeeded. The failure of any other is raised there."""
        if not (frame := await self._stream.next()):
            await self.result()
        return frame

    async def read(self) -> bytes:
        """The next piece of data, and empty bytes after the last."""
        while frame := await self.next():
            if frame.type == FrameType.DATA:
                return frame.payload
        return b""

    async def feed(self, source: Input) -> None:
        """Sends all of `source` and its end, unless the call ends first. A source that fails cancels the call."""
        try:
            async with aclosing(pieces_of(source)) as pieces:
                async for piece in pieces:
                    if not await self._stream.write(piece):
                        return
            self._stream.end()
        except Exception as error:
            self.cancel(error)

    async def control(self, fields: FieldsInput) -> None:
        """Waits until the call has started, and then until the guest has the fields."""
        await self._changes.until(lambda: self._is_started or self._has_ended())
        if self._tunnel:
            self._stream.control(fields)
            await self._tunnel.endpoint.acknowledged(unless=self._has_ended)

    def set_hold(self, is_holding: bool) -> None:
        """Whether the call is work, which wakes the VM and keeps it awake."""
        if self._tunnel and is_holding != self._is_holding:
            self._is_holding = is_holding
            (self._tunnel.hold if is_holding else self._tunnel.release)()

    def cancel(self, reason: Exception) -> None:
        """Ends the call in the guest, and drops its unread frames. It wakes nothing."""
        if self.cancelled.reason is not None:
            return
        self.cancelled.end(reason)
        if self._is_started:
            self._stream.cancel()
        if self._is_started and self._is_holding:
            self._clean_ups.append(asyncio.get_running_loop().call_later(CANCEL_SECONDS, self._finish, reason).cancel)
        else:
            self._finish(reason)

    async def _start(self) -> None:
        """Nothing of the call has been sent yet, so a tunnel that has ended is replaced without a word."""
        context = self._context
        await until_connected(context.bus)
        for tries in range(1, MAX_TUNNELS + 1):
            tunnel = context.tunnels.tunnel_for(context.name, context.principal, self._request.traceparent)
            await self._reach(tunnel)
            if (failure := tunnel.ended.reason) is None:
                break
            has_ended = has_code(failure, "interrupted") or (tunnel.was_opened and has_code(failure, "deleted"))
            if not has_ended or tries == MAX_TUNNELS:
                raise failure
        self._stream = tunnel.endpoint.open(self._fields, self._window_bytes, self._finish)
        self._is_started = True
        self._changes.notify()

    async def _reach(self, tunnel: Tunnel) -> None:
        self._use(tunnel)
        if (op := self._fields["op"]) not in LASTING:
            turns = tunnel.write_turns if op in ("write", "unpack") else tunnel.other_turns
            await turns.acquire()
            self._clean_ups.append(turns.release)
        await tunnel.changes.until(lambda: tunnel.state == "ready" or tunnel.ended.reason is not None)

    def _use(self, tunnel: Tunnel | None) -> None:
        self.set_hold(False)
        if self._tunnel:
            self._tunnel.calls -= 1
        self._tunnel = tunnel
        if tunnel:
            tunnel.calls += 1
            self.set_hold(True)

    async def _time_out(self) -> None:
        await asyncio.sleep(self._seconds)
        name, wait = self._context.name, duration_text(self._request.wait_or("never"))
        hint = None if self._is_started else await explain_delay(self._context.bus, "result", name)
        self.cancel(TorporError("timeout", f"{name} did not answer within {wait}. {hint}" if hint else WAIT_IS_OVER))

    def _has_ended(self) -> bool:
        return self._outcome is not None

    def _finish(self, outcome: Fields | Exception) -> None:
        if self._has_ended():
            return
        try:
            failure = failure_in(self._context.name, outcome) if isinstance(outcome, Fields) else None
            self._outcome = failure or outcome
        except ProtocolError as error:
            self._outcome = blame_guest(self._context.name, error)
        self._use(None)
        while self._clean_ups:
            self._clean_ups.pop()()
        self._changes.notify()
