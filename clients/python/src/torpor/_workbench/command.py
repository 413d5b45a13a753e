"""A command that this client is connected to, and its result."""

import asyncio
from dataclasses import dataclass

from typing_extensions import Self

from torpor._calls.commands import BodyFields
from torpor._calls.context import VmContext
from torpor._calls.control import Control
from torpor._calls.live_exec import LiveExec
from torpor._calls.request import Request
from torpor._concurrency.ending import Ending
from torpor._concurrency.streams import Input
from torpor._concurrency.tasks import Work, outcome_of, spawn
from torpor._errors import TorporError
from torpor._tunnel.call import Call
from torpor._workbench.output import Output
from torpor._workbench.process_calls import request_of, run_in_tunnel
from torpor.models import ExecExit

QUOTED_CHARACTERS = 500


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    """128 plus the signal's number if a signal ended it."""
    signal: str | None
    timed_out: bool
    oom_killed: bool
    """The VM ran out of memory, and the command or a process that it started was killed."""
    stdout: str
    stderr: str
    truncated: bool
    """Some output is missing here, as only the end of a long one is kept."""


class CommandExitError(TorporError):
    """A command ended with a code other than 0. The error has the fields of its `CommandResult`."""

    def __init__(self, result: CommandResult) -> None:
        how = "timed out, and was killed" if result.timed_out else f"ended with code {result.exit_code}"
        why = " The VM ran out of memory and killed a process. Raise the VM's memory_mib." if result.oom_killed else ""
        said = (result.stderr.strip() or result.stdout.strip())[-QUOTED_CHARACTERS:]
        super().__init__("command_failed", f"The command {how}.{why}" + (said and f" Its last output:\n{said}"))
        self.result = result
        self.exit_code, self.signal, self.timed_out = result.exit_code, result.signal, result.timed_out
        self.oom_killed, self.truncated = result.oom_killed, result.truncated
        self.stdout, self.stderr = result.stdout, result.stderr


class Command(Control):
    """A command that this client is connected to, which keeps the VM awake. Leaving a `with` block disconnects."""

    def __init__(
        self, context: VmContext, body: BodyFields, stdin: Input | None, output: Output, request: Request
    ) -> None:
        context.stopped.raise_if_ended()
        self._output = output
        self._leaving = Ending()
        # Only a stored command is run at most once for its id.
        if request.id is None:
            call = Call(context, request_of(body, request), request)
            super().__init__(call.control)
            self._leaving.listen(call.cancel)
            self._result = spawn(self._finish(run_in_tunnel(call, stdin, output)))
        else:
            live = LiveExec(context.bus, context.name, body, request)
            super().__init__(live.control)
            self._result = spawn(self._finish(self._leaving.guard(run_stored(context, live, stdin, output))))
            self._result.add_done_callback(lambda _: live.end())

    @property
    def offset(self) -> int | None:
        """Where a later `connect` to a background process should go on in its output."""
        return self._output.offset

    async def wait(self) -> CommandResult:
        """Raises `CommandExitError` unless the command exits with 0. It goes on if this wait is interrupted."""
        return await outcome_of(self._result)

    async def kill(self) -> None:
        await self.signal("SIGKILL")

    async def disconnect(self) -> None:
        """A background process goes on. Any other command is killed."""
        self._leaving.end(TorporError("cancelled", "The client disconnected from the command."))
        await asyncio.wait([self._result])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.disconnect()

    async def _finish(self, running: Work[tuple[ExecExit, bool]]) -> CommandResult:
        end, is_truncated = await running
        output = self._output
        await output.end()
        stdout, stderr = output.kept["stdout"].getvalue(), output.kept["stderr"].getvalue()
        if output.watcher:
            await output.watcher.end(stdout + stderr + (f"\nexit code {end.exit_code}" if end.exit_code else ""))
        kept = ("", "", is_truncated) if output.listeners.on_data else (stdout, stderr, is_truncated or output.is_cut)
        result = CommandResult(end.exit_code, end.signal, end.timed_out, bool(end.oom_killed), *kept)
        if result.exit_code != 0:
            raise CommandExitError(result)
        return result


async def run_stored(context: VmContext, live: LiveExec, stdin: Input | None, output: Output) -> tuple[ExecExit, bool]:
    end = await context.stopped.guard(live.run(stdin, output.add))
    if any(process.exit is None for process in end.processes or []):
        problem = "The VM dropped this connection, as it does after 30 s of silence."
        raise TorporError("interrupted", f"{problem} The process goes on: connect again.")
    return ExecExit.model_validate(dict(end)), end.truncated
