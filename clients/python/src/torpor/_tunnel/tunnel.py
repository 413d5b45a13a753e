"""One tunnel on the bus. It has the timers, and finds the tunnel again whenever packets may have been lost."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from nats.aio.msg import Msg

from torpor._bus.connection import Bus, UnansweredError
from torpor._concurrency.ending import Ending
from torpor._concurrency.tasks import Changes, alongside, spawn
from torpor._errors import TorporError
from torpor._tunnel.endpoint import Endpoint
from torpor._tunnel.failures import blame_guest
from torpor._tunnel.packets import Flag, ProtocolError, decode_packet
from torpor.models import TunnelControlResponse

# Long waits are counted in ticks, so that the time for which this process was stopped does not count.
TICK_SECONDS = 1
UNANSWERED_POLL_TICKS, IDLE_POLL_TICKS, UNUSED_TICKS, PATIENCE_TICKS = 3, 5, 10, 300
# After this much silence the worker may have restarted, so a call first checks that the tunnel still exists.
SILENT_SECONDS = 0.2
REQUEST_SECONDS = 5
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.01, 0.5
# A worker closes the tunnel of a client that has gone, so a client that leaves does not wait long.
CLOSE_SECONDS = 1
# A guest refuses more than 256 short calls at once. Writes have a queue of their own, because their data may come
# from calls of the other queue.
CALLS_AT_ONCE = 96
Answer = Literal["ready", "again", "asleep", "closed"]


class Tunnel:
    def __init__(self, bus: Bus, vm: str, opening: Mapping[str, str]) -> None:
        """`opening` has the principal and the trace that go into the tunnel's events."""
        self.endpoint = Endpoint(self._send, lambda: Flag.HOLD if self._holds else 0)
        self.state: Literal["seeking", "ready", "asleep"] = "asleep"
        self.changes = Changes()
        self.ended = Ending()
        self.was_opened = False
        # The calls that use the tunnel or wait for it. It is closed a while after the last.
        self.calls = 0
        self.write_turns, self.other_turns = asyncio.Semaphore(CALLS_AT_ONCE), asyncio.Semaphore(CALLS_AT_ONCE)
        self._bus, self._vm, self._opening = bus, vm, opening
        self._id = str(uuid.uuid4())
        # Counts the reasons to resume. An answer is out of date if another reason came while it was on its way.
        self._doubts = 0
        self._holds: int = 0
        self._heard_at = 0.0
        self._since_poll = self._unanswered = self._unserved = self._unused = 0
        self.closed = spawn(self._live())

    def hold(self) -> None:
        """Wakes the VM and keeps it awake, until `release`."""
        self._holds += 1
        self._unused = 0
        # The wall clock is used, because it also runs while this machine is suspended.
        if self.state == "asleep" or (self.state == "ready" and abs(time.time() - self._heard_at) > SILENT_SECONDS):
            self.resume()

    def release(self) -> None:
        """The last release is sent at once, so that a request which follows it finds the VM free."""
        self._holds -= 1
        if self._holds == 0:
            self.endpoint.flush()

    def resume(self) -> None:
        if self.ended.reason is None:
            self._doubts += 1
            self.state = "seeking"
            self.changes.notify()

    def fail(self, error: Exception) -> None:
        """Fails the open calls. `closed` is done once the VM's host has been told, if it can be reached soon."""
        if self.ended.reason is None:
            self.state = "asleep"
            self.ended.end(error)
            self.endpoint.fail(error)
            self.changes.notify()

    async def _live(self) -> None:
        bus = self._bus
        removals = [bus.closed.listen(self.fail), bus.on_denial(f"tunnel.in.{self._vm}.{self._id}", self.fail)]
        bus.on_reconnect.add(self.resume)
        try:
            async with bus.listening(f"tunnel.out.{self._vm}.{self._id}", self._receive, self.fail):
                with alongside(self._keep_time()):
                    await self.ended.guard(self._seek_when_asked())
        except Exception as error:
            self.fail(error)
        finally:
            bus.on_reconnect.discard(self.resume)
            for remove in removals:
                remove()
        deadline = time.monotonic() + CLOSE_SECONDS
        with suppress(TorporError):
            while bus.is_connected and (left := deadline - time.monotonic()) > 0:
                if await self._control({"op": "close"}, left) != "again":
                    break
                await asyncio.sleep(FIRST_RETRY_SECONDS)

    async def _seek_when_asked(self) -> None:
        while True:
            await self.changes.until(lambda: self.state == "seeking")
            self.state = await self._seek()
            self._heard_at, self._unanswered = time.time(), 0
            if self.state == "ready":
                self.endpoint.resync()
            self.changes.notify()

    async def _seek(self) -> Literal["ready", "asleep"]:
        pause = FIRST_RETRY_SECONDS
        while True:
            doubts = self._doubts
            state = await self._ask(wake=self._holds > 0)
            if state == "closed":
                raise TorporError("interrupted", f"The tunnel to {self._vm} was closed. Try again.")
            self.was_opened |= state == "ready"
            if doubts == self._doubts and (state == "ready" or (state == "asleep" and not self._holds)):
                return state
            # The first repeat needs no pause: its cause is usually a wake that has just ended.
            if state == "again" or pause > FIRST_RETRY_SECONDS:
                await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    async def _ask(self, wake: bool) -> Answer:
        # An `open` wakes the VM, so it is not repeated once its calls have given up.
        if not self.was_opened and not wake:
            return "asleep"
        try:
            if self.was_opened:
                return await self._control({"op": "resume", "wake": wake}, REQUEST_SECONDS)
            return await self._control({"op": "open", **self._opening}, REQUEST_SECONDS)
        except TorporError as error:
            if isinstance(error, UnansweredError) or error.code == "bus_unavailable":
                return "again"
            raise

    async def _control(self, request: Mapping[str, object], seconds: float) -> Answer:
        body = {**request, "id": self._id}
        subject, signed = f"tunnel.control.{self._vm}", request["op"] == "open"
        return (await self._bus.ask(subject, body, TunnelControlResponse, seconds, signed=signed)).state

    def _send(self, packet: bytes) -> None:
        # What is held back here is sent again after the next `resume`.
        if self.state == "ready":
            self._bus.post(f"tunnel.in.{self._vm}.{self._id}", packet)

    def _receive(self, message: Msg) -> None:
        # A message with a reply subject only probes whether anyone listens.
        if message.reply or self.ended.reason is not None:
            return
        try:
            packet = decode_packet(message.data)
            if packet.flags & Flag.CHECK:
                return self.resume()
            self._heard_at = time.time()
            self._unanswered = self._unserved = 0
            self.endpoint.receive(packet)
        except ProtocolError as error:
            self.fail(blame_guest(self._vm, error))

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._unused = 0 if self.calls else self._unused + 1
            self._unserved = self._unserved + 1 if self._holds else 0
            if self._unused >= UNUSED_TICKS:
                self.fail(TorporError("cancelled", "The tunnel was no longer used."))
            elif self._unserved > PATIENCE_TICKS:
                message = f'No host has served {self._vm} for 5m. See "torpor vm show {self._vm}".'
                self.fail(TorporError("no_host", message))
            elif self.state == "ready":
                self._poll()

    def _poll(self) -> None:
        if self._unanswered >= UNANSWERED_POLL_TICKS:
            return self.resume()
        self._since_poll += 1
        is_busy = self._holds or self.endpoint.sequencer.unacknowledged_bytes or self._unanswered
        if is_busy or self._since_poll >= IDLE_POLL_TICKS:
            self._since_poll = 0
            self._unanswered += 1
            self.endpoint.flush(Flag.POLL)
