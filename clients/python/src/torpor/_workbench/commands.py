"""Runs commands and background processes in one VM."""

import base64
import builtins
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, overload

from typing_extensions import Unpack

from torpor._calls.context import VmContext
from torpor._calls.live_exec import OutputStream
from torpor._calls.request import Request
from torpor._concurrency.streams import Data, Input, to_bytes
from torpor._concurrency.tasks import MaybeAwaitable
from torpor._values.duration import Duration
from torpor._values.names import step_id
from torpor._workbench.background import BackgroundCommand, attach
from torpor._workbench.command import Command, CommandResult
from torpor._workbench.output import Listeners, Output
from torpor._workbench.process_calls import ask_about_process, ask_about_processes
from torpor.models import Process, Signal
from torpor.options import RequestOptions, RunOptions

CommandLine = str | Sequence[str]
"""A string is run by the guest's shell, and a list as it is."""


class Commands:
    """The commands and background processes of one VM."""

    def __init__(self, context: VmContext) -> None:
        self._context = context

    @overload
    async def run(
        self,
        command: CommandLine,
        *,
        background: Literal[False] = False,
        stdin: Input | None = None,
        on_stdout: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_stderr: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_data: Callable[[bytes, OutputStream], MaybeAwaitable[object]] | None = None,
        whole_characters: bool = False,
        **options: Unpack[RunOptions],
    ) -> CommandResult: ...

    @overload
    async def run(
        self,
        command: CommandLine,
        *,
        background: Literal[True] | str,
        stdin: Data | None = None,
        on_stdout: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_stderr: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_data: Callable[[bytes, OutputStream], MaybeAwaitable[object]] | None = None,
        whole_characters: bool = False,
        **options: Unpack[RunOptions],
    ) -> BackgroundCommand: ...

    async def run(
        self,
        command: CommandLine,
        *,
        background: bool | str = False,
        stdin: Input | None = None,
        on_stdout: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_stderr: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_data: Callable[[bytes, OutputStream], MaybeAwaitable[object]] | None = None,
        whole_characters: bool = False,
        **options: Unpack[RunOptions],
    ) -> CommandResult | BackgroundCommand:
        """Runs a command, and raises `CommandExitError` unless it exits with 0. An interruption kills it.

        With `background`, which may be the process's id, it returns at once. Without `stdin`, that process's input
        stays open. `on_data` gets both streams as bytes, and none is then kept for the result. `whole_characters` cuts
        those bytes only between UTF-8 characters.
        """
        listeners = Listeners(on_stdout, on_stderr, on_data, whole_characters)
        if not background:
            async with start(self._context, command, stdin, listeners, options) as started:
                return await started.wait()
        data = None if stdin is None else base64.b64encode(to_bytes(stdin)).decode()
        made_up = secrets.token_hex(4) if (given := options.get("id")) is None else step_id(given, "process")
        own = {"background": made_up if background is True else background, "stdin": data, "encoding": "base64"}
        body, request = Request.split(options, vm=self._context.name, command=command, live=None, **own)
        return BackgroundCommand(self._context, await ask_about_process(self._context, body, request), listeners)

    async def start(
        self,
        command: CommandLine,
        *,
        stdin: Input | None = None,
        on_stdout: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_stderr: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_data: Callable[[bytes, OutputStream], MaybeAwaitable[object]] | None = None,
        whole_characters: bool = False,
        **options: Unpack[RunOptions],
    ) -> Command:
        """Like `run`, for a command that is to get signals. It is killed if this client goes away."""
        return start(self._context, command, stdin, Listeners(on_stdout, on_stderr, on_data, whole_characters), options)

    async def connect(
        self,
        process: str,
        *,
        from_: int | None = None,
        stdin: Input | None = None,
        on_stdout: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_stderr: Callable[[str], MaybeAwaitable[object]] | None = None,
        on_data: Callable[[bytes, OutputStream], MaybeAwaitable[object]] | None = None,
        whole_characters: bool = False,
        **request: Unpack[RequestOptions],
    ) -> Command:
        """Attaches to a background process, from the `offset` of an earlier connection or its oldest kept output.

        The end of `stdin` ends the process's input. The result is `truncated` if some output was no longer kept.
        """
        listeners = Listeners(on_stdout, on_stderr, on_data, whole_characters)
        return attach(self._context, process, from_, stdin, listeners, Request.of("commands.connect", request))

    async def list(self, **request: Unpack[RequestOptions]) -> builtins.list[Process]:
        """The background processes, also those that have ended lately."""
        body = {"vm": self._context.name, "action": "list"}
        return await ask_about_processes(self._context, body, Request.of("commands.list", request))

    async def signal(self, process: str, signal: Signal, **request: Unpack[RequestOptions]) -> Process:
        """Sends a signal to a background process's group."""
        body = {"vm": self._context.name, "action": "signal", "process": process, "signal": signal}
        return await ask_about_process(self._context, body, Request.of("commands.signal", request))

    async def stop(self, process: str, *, grace: Duration | None = None, **request: Unpack[RequestOptions]) -> Process:
        """Sends SIGTERM, and after `grace` kills the process and all that it started. The default is 10 s."""
        body = {"vm": self._context.name, "action": "stop", "process": process, "grace": grace}
        return await ask_about_process(self._context, body, Request.of("commands.stop", request))

    async def kill(self, process: str, **request: Unpack[RequestOptions]) -> Process:
        return await self.stop(process, grace="0s", **request)


def start(
    context: VmContext, command: CommandLine, stdin: Input | None, listeners: Listeners, options: Mapping[str, object]
) -> Command:
    body, request = Request.split(options, vm=context.name, command=command, live=None, encoding=None, background=None)
    line = " ".join(map(str, command)) if isinstance(command, list | tuple) else str(command)
    watcher = context.watch(line) if context.watch else None
    return Command(context, body, b"" if stdin is None else stdin, Output(listeners, watcher, None), request)
