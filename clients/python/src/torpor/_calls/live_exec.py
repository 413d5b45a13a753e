"""The client's half of a live exec: it pulls output and pushes input, a piece at a time."""

import asyncio
import base64
import itertools
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Literal

from torpor._bus.connection import Bus
from torpor._calls.commands import BodyFields, call, check
from torpor._calls.request import DEFAULT_WAIT, Request
from torpor._calls.submit import WaitError
from torpor._concurrency.streams import Input, pieces_of
from torpor._concurrency.tasks import Work, alongside, every, first_of
from torpor._errors import TorporError
from torpor._generated.contract import LIMITS
from torpor._values.duration import positive_seconds
from torpor._values.names import parse_name, to_request_id
from torpor.models import ExecOutput, LiveExecResponse, Process

RETRY_SECONDS = 0.025
KILL_WAIT_SECONDS = 3
# Far shorter than the silence after which the guest assumes that the client is gone.
HEARTBEAT_SECONDS = 5
WAIT_IS_OVER = "The command did not end within the wait, and was told to stop. Wait longer."
OutputStream = Literal["stdout", "stderr"]
OnOutput = Callable[[OutputStream, bytes, int | None], Work[None]]


class ExecResult(ExecOutput):
    """A command's exit and output."""

    processes: list[Process] | None = None
    """With `background`: the process that was started."""


def subject_of(fields: BodyFields) -> str:
    return "vm.process" if "action" in fields else "vm.exec"


class LiveExec:
    """Starts a stored command, or attaches to a background process, and passes its input and output on as they come."""

    def __init__(self, bus: Bus, vm: str, fields: BodyFields, request: Request) -> None:
        self._bus = bus
        self._fields = fields if "action" in fields else {**fields, "live": True}
        self._request = replace(request, id=to_request_id(request.id))
        self._subject = f"live.exec.{parse_name(vm)}.{self._request.id}"
        self._one_at_a_time = asyncio.Lock()
        self._signal_numbers = itertools.count()
        self._is_over = False
        check(subject_of(fields), self._fields)

    async def run(self, stdin: Input | None, on_output: OnOutput) -> ExecResult:
        """Without `stdin` the input is left open. A cancellation, a failed stream or the end of the wait kills it."""
        command = call(self._bus, subject_of(self._fields), self._fields, ExecResult, self._request)
        try:
            with (
                alongside(command) as ended,
                alongside(self._read_output(on_output)) as reading,
                alongside(self._send_input(stdin)) as sending,
            ):
                while not ended.done():
                    await first_of(ended, *(task for task in (reading, sending) if not task.done()))
                    for task in (reading, sending):
                        if task.done() and not ended.done():
                            task.result()
        except BaseException:
            await self._kill()
            raise
        else:
            if isinstance(ended.exception(), WaitError):
                await self._kill()
                raise TorporError("timeout", WAIT_IS_OVER)
            return ended.result()
        finally:
            self.end()

    def end(self) -> None:
        """Requests that still wait for the command give up. Call it if `run` may never begin."""
        self._is_over = True

    async def control(self, fields: Mapping[str, str | int]) -> None:
        """Signals and resizes go one at a time, or an earlier size could be the last to arrive."""
        kind = {"op": "signal", "index": next(self._signal_numbers)} if "signal" in fields else {"op": "resize"}
        async with self._one_at_a_time:
            await self._ask({**kind, **fields})

    async def _kill(self) -> None:
        """Keeps trying for a while, as the VM may still be waking. Later, the guest ends a silent client's command."""
        with alongside(self._ask({"op": "kill"})) as killing:
            await first_of(killing, seconds=KILL_WAIT_SECONDS)

    async def _read_output(self, on_output: OnOutput) -> None:
        for index in itertools.count():
            read = partial(self._ask, {"op": "read", "index": index})
            if not (output := (await read()).output):
                return
            # A slow reader, such as a pager, must not look like a client that died.
            with alongside(every(HEARTBEAT_SECONDS, read)):
                await on_output(output.stream, base64.b64decode(output.data), output.offset)

    async def _send_input(self, stdin: Input | None) -> None:
        if stdin is None:
            return
        numbers = itertools.count()
        async with aclosing(pieces_of(stdin)) as pieces:
            async for piece in pieces:
                for start in range(0, len(piece), LIMITS.live_piece_bytes):
                    data = base64.b64encode(piece[start : start + LIMITS.live_piece_bytes]).decode()
                    if (await self._ask({"op": "write", "index": next(numbers), "data": data})).end:
                        return
        await self._ask({"op": "write", "index": next(numbers), "data": "", "end": True})

    async def _ask(self, body: BodyFields) -> LiveExecResponse:
        """Nobody answers until the command has started, or while its VM or host restarts. So it asks again."""
        answered_at = time.monotonic()
        while not self._is_over:
            try:
                response = await self._bus.ask(self._subject, body, LiveExecResponse)
                if not response.again:
                    return response
                answered_at = time.monotonic()
            except TorporError as error:
                if not error.retryable or self._bus.closed.reason is not None:
                    raise
                if time.monotonic() - answered_at > positive_seconds(DEFAULT_WAIT, "wait"):
                    message = f'No host has served the command for {DEFAULT_WAIT}. See "torpor vm show".'
                    raise TorporError("no_host", message) from None
                await asyncio.sleep(RETRY_SECONDS)
        return LiveExecResponse(ok=True, end=True)
