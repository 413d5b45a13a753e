from torpor._calls.context import VmContext
from torpor._calls.request import Request
from torpor._concurrency.streams import Input
from torpor._workbench.command import Command, CommandResult
from torpor._workbench.output import Listeners, Output
from torpor._workbench.process_calls import ask_about_process
from torpor.models import Process


class BackgroundCommand:
    """A process in the background. Its id lasts through sleep, and in forks."""

    id: str
    pid: int

    def __init__(self, context: VmContext, process: Process, listeners: Listeners) -> None:
        self.id, self.pid = process.id, process.pid
        self._context, self._listeners = context, listeners
        self._offset = 0
        self._connection: Command | None = None
        if listeners.on_stdout or listeners.on_stderr or listeners.on_data:
            self._connect()

    async def wait(self) -> CommandResult:
        """Keeps the VM awake until the process ends. Raises `CommandExitError` unless it exits with 0."""
        return await self._connect().wait()

    async def disconnect(self) -> None:
        """Stops the listeners, so that the VM can sleep."""
        if connection := self._connection:
            await connection.disconnect()
            self._offset, self._connection = connection.offset or self._offset, None

    async def kill(self) -> Process:
        body = {"vm": self._context.name, "action": "stop", "process": self.id, "grace": "0s"}
        return await ask_about_process(self._context, body, Request())

    def _connect(self) -> Command:
        if not self._connection:
            self._connection = attach(self._context, self.id, self._offset, None, self._listeners, Request())
        return self._connection


def attach(
    context: VmContext, process: str, offset: int | None, stdin: Input | None, listeners: Listeners, request: Request
) -> Command:
    body = {"vm": context.name, "action": "attach", "process": process, "from_": offset}
    return Command(context, body, stdin, Output(listeners, None, offset), request)
