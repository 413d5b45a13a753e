"""Runs one branch of a race, from its start to its verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Literal, TypeVar

from torpor._branching.race.judge import Judge, JudgePanel, TurnWatcher
from torpor._calls.context import VmContext
from torpor._concurrency.ending import Ending
from torpor._concurrency.tasks import MaybeAwaitable, T, alongside, outcome_of, settled
from torpor._errors import TorporError
from torpor._workbench.command import CommandExitError
from torpor._workbench.commands import CommandLine, Commands

Handle = TypeVar("Handle")
Score = float | bool | None
"""The highest wins. True counts as 1, and anything else that is not a number fails the branch."""


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """How one branch of a race ended. One that won or lost has a `score`, and any other a `reason`."""

    name: str
    index: int
    verdict: Literal["won", "lost", "failed", "stopped"]
    score: float | None = None
    reason: str | None = None
    value: T | None = None
    """What `run` returned, if it did."""
    error: Exception | None = None
    """What `run` or `score` raised."""


@dataclass(frozen=True)
class Task(Generic[T, Handle]):
    """What each branch does, and who watches it."""

    run: Callable[[Handle], MaybeAwaitable[T]]
    score: CommandLine | Callable[[Handle, T], MaybeAwaitable[Score]]
    judges: Sequence[Judge]
    is_by_line: bool
    make_branch: Callable[[VmContext, int, JudgePanel], Handle]


class BranchRunner(Generic[T, Handle]):
    def __init__(self, context: VmContext, index: int, task: Task[T, Handle], race_ended: Ending) -> None:
        self.name = context.name
        self._index, self._task = index, task
        self._panel = JudgePanel(task.judges, context.name, context.stopped, race_ended)
        self._context = replace(context, watch=partial(TurnWatcher, self._panel, task.is_by_line))
        self._value: T | None = None
        self._is_done = False
        self.branch = task.make_branch(self._context, index, self._panel)
        race_ended.listen(context.stopped.end)

    def stop(self, reason: str) -> None:
        """Does nothing if the branch has finished."""
        if not self._is_done:
            self._context.stopped.end(TorporError("cancelled", reason))

    async def compete(self, create_error: TorporError | None) -> Outcome[T]:
        """Returns at once when the branch is stopped. A scored branch has `lost` until the race picks it."""
        stopped, outcome = self._context.stopped, partial(Outcome, self.name, self._index)
        try:
            if create_error:
                raise create_error
            stopped.raise_if_ended()
            # The user's code is cancelled when the branch is stopped, and is not waited for.
            with alongside(self._run_and_score()) as running:
                score = await stopped.guard(outcome_of(running))
            stopped.raise_if_ended()
        except Exception as error:
            if stopped.reason is not None:
                return outcome("stopped", reason=str(stopped.reason), value=self._value)
            return outcome("failed", reason=reason_for(error), value=self._value, error=error)
        finally:
            self._is_done = True
            self._panel.end()
        if score is False or not isinstance(score, int | float) or not math.isfinite(score):
            return outcome("failed", reason="it got no score", value=self._value)
        return outcome("lost", score=1 if score is True else score, value=self._value)

    async def _run_and_score(self) -> Score:
        self._panel.hear_output()
        value = await settled(self._task.run(self.branch))
        self._context.stopped.raise_if_ended()
        self._panel.end()
        self._value = value
        if callable(self._task.score):
            return await settled(self._task.score(self.branch, value))
        await Commands(self._context).run(self._task.score, timeout="never")
        return True


def reason_for(error: Exception) -> str:
    """The reason goes into an event, and events hold no output. So the error's message is left out."""
    if isinstance(error, CommandExitError):
        return f"a command ended with code {error.exit_code}"
    return f"it met the error {error.code}" if isinstance(error, TorporError) else "its function threw"
