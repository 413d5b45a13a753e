"""Passes a command's output to its listeners, and keeps the end of it for the result."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torpor._calls.context import CallWatcher
from torpor._calls.live_exec import OutputStream
from torpor._concurrency.tasks import MaybeAwaitable, settled
from torpor._values.parsing import MIB
from torpor._workbench.characters import WholeCharacters

KEPT_CHARACTERS = 8 * MIB
STREAMS: tuple[OutputStream, OutputStream] = ("stdout", "stderr")


@dataclass(frozen=True)
class Listeners:
    """Each is awaited, so it holds the command back."""

    on_stdout: Callable[[str], MaybeAwaitable[object]] | None = None
    on_stderr: Callable[[str], MaybeAwaitable[object]] | None = None
    on_data: Callable[[bytes, OutputStream], MaybeAwaitable[object]] | None = None
    whole_characters: bool = False


class Output:
    def __init__(self, listeners: Listeners, watcher: CallWatcher | None, offset: int | None) -> None:
        self.kept = {stream: io.StringIO(newline="") for stream in STREAMS}
        self.is_cut = False
        # Where a later attachment to a background process should go on, and the next byte that is expected.
        self.offset = self._next = offset
        self.listeners, self.watcher = listeners, watcher
        self._characters = {stream: WholeCharacters() for stream in STREAMS}

    def jump(self, offset: int, leads: Mapping[OutputStream, bytes]) -> None:
        """A background process's output goes on from `offset`. A lead is the start of a character that is cut there."""
        for stream in STREAMS:
            self._characters[stream].restart(leads.get(stream, b""), is_after_loss=offset != (self._next or 0))
        self._next = offset

    async def add(self, stream: OutputStream, data: bytes, offset: int | None) -> None:
        """Only a background process's output has an `offset`."""
        if offset is not None and offset != self._next:
            self.jump(offset, {})
        on_raw = None if self.listeners.whole_characters else self.listeners.on_data
        whole = self._characters[stream].add(data)
        if offset is not None:
            self._next = offset + len(data)
            # Bytes that are held back have not been passed on. A guest of release 0.1.0 cannot give them as a lead.
            held = len(self._characters[stream].unfinished)
            self.offset = self._next - (0 if on_raw or held > len(data) else held)
        if on_raw:
            await settled(on_raw(data, stream))
        await self._pass(stream, whole)

    async def end(self) -> None:
        """Passes on what is left of unfinished characters."""
        if self.offset is not None:
            self.offset = self._next
        for stream in STREAMS:
            await self._pass(stream, self._characters[stream].end())

    async def _pass(self, stream: OutputStream, whole: bytes) -> None:
        if not whole:
            return
        listeners = self.listeners
        if listeners.whole_characters and listeners.on_data:
            await settled(listeners.on_data(whole, stream))
        text = whole.decode(errors="replace")
        if not listeners.on_data or self.watcher:
            self._keep(stream, text)
        if on_text := listeners.on_stdout if stream == "stdout" else listeners.on_stderr:
            await settled(on_text(text))
        if self.watcher:
            await self.watcher.output(text)

    def _keep(self, stream: OutputStream, text: str) -> None:
        kept = self.kept[stream]
        kept.write(text)
        if kept.tell() > 2 * KEPT_CHARACTERS:
            self.kept[stream] = io.StringIO(newline="")
            self.kept[stream].write(kept.getvalue()[-KEPT_CHARACTERS:])
            self.is_cut = True
