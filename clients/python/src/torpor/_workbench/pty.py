"""Terminals."""

from collections.abc import AsyncGenerator, Callable

from typing_extensions import Self, Unpack

from torpor._calls.context import VmContext
from torpor._concurrency.streams import Data, to_bytes
from torpor._concurrency.tasks import Changes, MaybeAwaitable
from torpor._errors import TorporError
from torpor._values.parsing import MIB
from torpor._workbench.command import Command, CommandResult
from torpor._workbench.commands import CommandLine, start
from torpor._workbench.output import Listeners
from torpor._workbench.process_calls import SHELL
from torpor.options import PtyOptions

MAX_UNREAD_INPUT_MIB = 8


class Keyboard:
    """What was typed, until the terminal's program reads it."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._sending_bytes = 0
        self._changes = Changes()
        self._is_read = True

    def type(self, data: bytes) -> None:
        if not self._is_read:
            return
        if self._sending_bytes + len(self._unread) + len(data) > MAX_UNREAD_INPUT_MIB * MIB:
            problem = f"Over {MAX_UNREAD_INPUT_MIB} MiB of input would wait for the terminal's program."
            raise TorporError("queue_full", f"{problem} Send less, or use a file.")
        self._unread += data
        self._changes.notify()

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        try:
            while await self._changes.until(lambda: self._unread):
                piece, self._unread = bytes(self._unread), bytearray()
                self._sending_bytes = len(piece)
                yield piece
                self._sending_bytes = 0
        finally:
            self._is_read = False


class Terminal:
    """A program on a terminal. Leaving a `with` block kills it."""

    def __init__(self, command: Command, keyboard: Keyboard) -> None:
        self._command, self._keyboard = command, keyboard

    def send_input(self, data: Data) -> None:
        """Raises `queue_full` if over 8 MiB would wait for the program to read it."""
        self._keyboard.type(to_bytes(data))

    async def resize(self, *, cols: int, rows: int) -> None:
        await self._command.resize(columns=cols, rows=rows)

    async def kill(self) -> None:
        await self._command.kill()

    async def wait(self) -> CommandResult:
        """Raises `CommandExitError` unless the program exits with 0."""
        return await self._command.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._command.disconnect()


class Pty:
    """The terminals of one VM."""

    def __init__(self, context: VmContext) -> None:
        self._context = context

    async def create(
        self,
        *,
        cols: int,
        rows: int,
        on_data: Callable[[bytes], MaybeAwaitable[object]],
        command: CommandLine = (SHELL,),
        whole_characters: bool = False,
        **options: Unpack[PtyOptions],
    ) -> Terminal:
        """Starts a program on a new terminal. The default is the guest's shell, with no time limit."""
        keyboard = Keyboard()
        listeners = Listeners(on_data=lambda data, _: on_data(data), whole_characters=whole_characters)
        whole = {"timeout": "never", **options, "terminal": {"columns": cols, "rows": rows}}
        return Terminal(start(self._context, command, keyboard.pieces(), listeners, whole), keyboard)
