"""Shows a branch's turns to its judges, one at a time."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torpor._concurrency.ending import Ending
from torpor._concurrency.tasks import MaybeAwaitable, settled
from torpor._errors import TorporError
from torpor._values.duration import positive_seconds

KEPT_TURNS = 64
# A judge sees only the start and the end of a longer text.
TURN_CHARACTERS = 64 * 1024


@dataclass(frozen=True)
class Turn:
    """One step of a branch's work, as the judges see it."""

    index: int
    """Counted from 0 in each branch."""
    input: str
    """The message or the command."""
    output: str


Judge = Callable[[Sequence[Turn], str], MaybeAwaitable[str | None]]
"""Receives a branch's last 64 turns, newest last, and its name. To stop the branch, it returns the reason.

If a judge has the attribute `silence`, the branch is also stopped when it has had no output for that long.
"""


def clip(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[: characters // 2]}\n…\n{text[-characters // 2 :]}"


def silence_of(judges: Sequence[Judge]) -> float:
    return min((positive_seconds(getattr(each, "silence", "never"), "silence") for each in judges), default=math.inf)


class JudgePanel:
    """The judges of one branch. It stops the branch when one of them says so, or when it is silent for too long."""

    def __init__(self, judges: Sequence[Judge], name: str, stopped: Ending, race_ended: Ending) -> None:
        self._judges, self._name, self._stopped, self._race_ended = judges, name, stopped, race_ended
        self._turns: deque[Turn] = deque(maxlen=KEPT_TURNS)
        self._one_at_a_time = asyncio.Lock()
        self._silence = silence_of(judges)
        self._silence_timer: asyncio.TimerHandle | None = None
        self._is_over = False

    async def report(self, input: str, output: str) -> None:
        """Shows one turn to the judges. Raises if the branch has been stopped. A judge that raises ends the race."""
        async with self._one_at_a_time:
            try:
                await self._show(input, output)
            except Exception as error:
                if self._stopped.reason is None:
                    self._race_ended.end(error)
        self._stopped.raise_if_ended()

    def hear_output(self) -> None:
        self._pause()
        if not self._is_over and self._silence != math.inf:
            reason = f"stalled: no output for {self._silence:g} s"
            self._silence_timer = asyncio.get_running_loop().call_later(self._silence, self._stop, reason)

    def end(self) -> None:
        """What the branch does from now on, such as its tests, is not judged."""
        self._is_over = True
        self._pause()

    async def _show(self, input: str, output: str) -> None:
        if self._is_over or self._stopped.reason is not None:
            return
        # The time that the judges take does not count as the branch's silence.
        self._pause()
        index = self._turns[-1].index + 1 if self._turns else 0
        self._turns.append(Turn(index, clip(input, TURN_CHARACTERS), clip(output, TURN_CHARACTERS)))
        for judge in self._judges:
            if reason := await settled(judge(list(self._turns), self._name)):
                return self._stop(str(reason))
        self.hear_output()

    def _stop(self, reason: str) -> None:
        if not self._is_over:
            self._stopped.end(TorporError("cancelled", reason))

    def _pause(self) -> None:
        if self._silence_timer:
            self._silence_timer.cancel()


@dataclass
class TurnWatcher:
    """Reports the output of one message or command: whole, or each line as it comes."""

    panel: JudgePanel
    is_by_line: bool
    input: str
    partial_line: str | None = None

    async def output(self, text: str) -> None:
        self.panel.hear_output()
        if self.is_by_line:
            *lines, rest = ((self.partial_line or "") + text).split("\n")
            self.partial_line = clip(rest, TURN_CHARACTERS)
            for line in filter(str.strip, lines):
                await self.panel.report(self.input, line)

    async def end(self, text: str) -> None:
        if self.is_by_line:
            await self.output(f"{text}\n" if self.partial_line is None else "\n")
        else:
            await self.panel.report(self.input, text)
