"""Runs a function on several forks of a VM, promotes the best one, and deletes them all."""

import asyncio
import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypedDict

from torpor._branching.fork import fork, fork_names, promote
from torpor._branching.race.branch_runner import BranchRunner, Handle, Outcome, Task
from torpor._calls.commands import call, call_quietly
from torpor._calls.context import VmContext
from torpor._calls.request import Request, assert_known
from torpor._calls.views import Restored
from torpor._concurrency.ending import Ending
from torpor._concurrency.tasks import MaybeAwaitable, T, all_of, alongside, every, first_of, outcome_of, settled, spawn
from torpor._errors import TorporError, invalid, reworded
from torpor._values.duration import Duration, duration_text, positive_seconds
from torpor._values.model import Model
from torpor.models import ErrorBody
from torpor.options import BranchOptions

RENEWALS_PER_EXPIRY = 4
DAY_SECONDS = 86_400
# How long a winner that could not be promoted is kept.
RESCUE_TIME = "1d"
CLEAN_UP_SECONDS = 60
VERDICT_CHARACTERS = 500


class RaceOptions(TypedDict, total=False):
    first: bool
    """Ends the race as soon as one branch gets a score."""
    force: bool
    """Promotes the winner even if the parent has changed during the race."""
    turns: Literal["calls", "lines"]
    """What the judges see as one turn: each reply and each command's output, or each line of them."""
    timeout: Duration
    """Branches that have no score by then are stopped. The default is an hour."""
    expiry: Duration
    """How soon after this process dies the branches are deleted. The default is 5 minutes."""
    options: BranchOptions
    """The VM options of the branches."""
    traceparent: str


@dataclass(frozen=True)
class RaceResult(Generic[T]):
    id: str
    """The `race` of its `branch.judged` events."""
    winner: Outcome[T] | None
    """None if no branch got a score. The parent is then unchanged."""
    branches: list[Outcome[T]]
    replaced: str | None = None
    """After a promotion, the snapshot that holds the parent's previous state."""
    replaced_error: ErrorBody | None = None


class Race(Generic[T, Handle]):
    def __init__(
        self,
        context: VmContext,
        count: int,
        task: Task[T, Handle],
        settings: RaceOptions,
        keep: Callable[[Handle], MaybeAwaitable[object]] | None,
        on_verdict: Callable[[Outcome[T]], MaybeAwaitable[object]] | None,
    ) -> None:
        assert_known("race", settings, *RaceOptions.__annotations__)
        self._context, self._settings, self._keep, self._on_verdict = context, settings, keep, on_verdict
        self._timeout, self._expiry = settings.get("timeout", "1h"), settings.get("expiry", "5m")
        self._id = str(uuid.uuid4())
        self._ended = Ending()
        self._snapshot, names = fork_names(context.name, self._id, count)
        self._runners = [BranchRunner(context.sibling(name), at, task, self._ended) for at, name in enumerate(names)]
        self._alive = set(names)
        self._scored: list[Outcome[T]] = []
        self._is_snapshot_kept = False

    async def run(self) -> RaceResult[T]:
        timeout, expiry = finite_seconds(self._timeout, "timeout"), finite_seconds(self._expiry, "expiry")
        self._context.stopped.raise_if_ended()
        own = {"count": len(self._runners), "id": self._id, "traceparent": self._settings.get("traceparent")}
        lifetimes = {
            "snapshot_ttl": f"{math.ceil((timeout + expiry + DAY_SECONDS) / 60)}m",
            "delete_after": self._expiry,
        }
        # A host goes on with a fork that it was sent, so this call is never cancelled, and the clean-up waits for it.
        parent = self._context.sibling(self._context.name)
        forking = spawn(fork(parent, {**self._settings.get("options", {}), **own, **lifetimes}))
        reason = f"the race's time of {duration_text(self._timeout)} ran out"
        timer = asyncio.get_running_loop().call_later(timeout, self._stop_all, reason)
        remove = self._context.stopped.listen(self._ended.end)
        # Each branch has a deadline that is renewed here, so it expires if this process dies or its delete fails.
        with alongside(every(expiry / RENEWALS_PER_EXPIRY, self._renew)):
            try:
                _, errors = await self._ended.guard(outcome_of(forking))
                if all(errors.values()):
                    raise next(filter(None, errors.values()))
                branches = await all_of(*(self._compete(each, errors[each.name]) for each in self._runners))
                self._ended.raise_if_ended()
                return await self._decide(branches)
            finally:
                timer.cancel()
                remove()
                self._ended.end(TorporError("cancelled", "The race is over."))
                await first_of(forking, seconds=CLEAN_UP_SECONDS)
                await all_of(*(self._delete(name) for name in self._alive))
                if not self._is_snapshot_kept:
                    await call_quietly(self._context.bus, "snapshot.delete", {"snapshot": self._snapshot})

    async def _compete(self, runner: BranchRunner[T, Handle], create_error: TorporError | None) -> Outcome[T]:
        outcome = await runner.compete(create_error)
        if outcome.score is None:
            await self._announce(outcome)
            await self._delete(outcome.name)
        else:
            self._scored.append(outcome)
            if self._settings.get("first"):
                self._stop_all("another branch passed first")
        return outcome

    async def _decide(self, branches: list[Outcome[T]]) -> RaceResult[T]:
        if not self._scored:
            return RaceResult(self._id, None, branches)
        # Of equal scores, the first to finish wins.
        winner = replace(max(self._scored, key=lambda each: each.score or 0), verdict="won")
        branches[winner.index] = winner
        try:
            await all_of(*(self._announce(branches[each.index]) for each in self._scored))
            promoted = await self._take(winner)
        except Exception as error:
            self._alive.discard(winner.name)
            self._is_snapshot_kept = True
            await call_quietly(self._context.bus, "vm.update", {"vm": winner.name, "delete_after": RESCUE_TIME})
            message = f"{winner.name} won, and is kept for {RESCUE_TIME}, as taking its result failed: {error}"
            raise reworded(error, message) from error
        result = RaceResult(self._id, winner, branches)
        return (
            replace(result, replaced=promoted.replaced, replaced_error=promoted.replaced_error) if promoted else result
        )

    async def _take(self, winner: Outcome[T]) -> Restored | None:
        if self._keep:
            await settled(self._keep(self._runners[winner.index].branch))
            return None
        options = {"keep": True, "force": self._settings.get("force"), "traceparent": self._settings.get("traceparent")}
        return await promote(self._context.sibling(winner.name), options)

    async def _announce(self, outcome: Outcome[T]) -> None:
        """Records the verdict as an event. A failure is ignored for a loser, whose VM may not exist."""
        reason = outcome.reason and outcome.reason.encode("utf-16-le", "replace")[: 2 * VERDICT_CHARACTERS]
        body = {"vm": outcome.name, "race": self._id, "verdict": outcome.verdict, "score": outcome.score}
        # A host counts characters as JavaScript does.
        body["reason"] = reason.decode("utf-16-le", "ignore") if reason else None
        try:
            await call(
                self._context.bus, "vm.judge", body, Model, Request(traceparent=self._settings.get("traceparent"))
            )
        except TorporError:
            if outcome.verdict == "won":
                raise
        if self._on_verdict:
            await settled(self._on_verdict(outcome))

    def _stop_all(self, reason: str) -> None:
        for runner in self._runners:
            runner.stop(reason)

    async def _renew(self) -> None:
        bodies = [{"vm": name, "delete_after": self._expiry} for name in self._alive]
        await all_of(*(call_quietly(self._context.bus, "vm.update", body, self._expiry) for body in bodies))

    async def _delete(self, name: str) -> None:
        await call_quietly(self._context.bus, "vm.delete", {"vm": name})
        self._alive.discard(name)


def finite_seconds(duration: Duration, what: str) -> float:
    if (seconds := positive_seconds(duration, what)) > 20 * DAY_SECONDS:
        raise invalid(what, "must be at most 20d")
    return seconds
