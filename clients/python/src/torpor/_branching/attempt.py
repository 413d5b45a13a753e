"""Runs a block of work on a VM, and rolls the VM back if the block raises. `vm.lock` lets one run at a time."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timezone

from torpor._calls.commands import call, call_quietly
from torpor._calls.context import VmContext
from torpor._calls.request import Request
from torpor._calls.status import get_vm
from torpor._concurrency.tasks import T, alongside, every
from torpor._errors import TorporError, has_code, reworded
from torpor._values.duration import Duration, duration_text, positive_seconds
from torpor._values.model import Model
from torpor.models import VmForkResult, VmLockResult

RENEWALS_PER_EXPIRY = 4
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 1
# How long the snapshot for the rollback stays if this process dies before it can delete it.
LEFTOVER_TTL = "7d"


@dataclass
class RunningAttempt:
    """Attempts within its block share its lock, and run one at a time."""

    context: VmContext
    holder: str
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_open: bool = True


enclosing: ContextVar[tuple[RunningAttempt, ...]] = ContextVar("the enclosing attempts, innermost first", default=())


@asynccontextmanager
async def attempt(context: VmContext, value: T, wait: Duration, expiry: Duration) -> AsyncIterator[T]:
    same_vm = [each for each in enclosing.get() if (each.context.bus, each.context.name) == (context.bus, context.name)]
    if outer := next((each for each in same_vm if each.is_open), None):
        async with outer.one_at_a_time, rolling_back(context, outer.holder):
            yield value
    else:
        async with locked(context, wait, expiry) as holder, rolling_back(context, holder):
            yield value


@asynccontextmanager
async def locked(context: VmContext, wait: Duration, expiry: Duration) -> AsyncIterator[str]:
    deadline = time.monotonic() + positive_seconds(wait, "wait")
    interval = positive_seconds(expiry, "expiry") / RENEWALS_PER_EXPIRY
    holder = str(uuid.uuid4())
    body = {"vm": context.name, "holder": holder, "expiry": expiry}
    lost = None
    try:
        # Renewals start now, to keep the place in the queue while the VM's owner is slow to answer.
        with alongside(
            every(interval, lambda: call_quietly(context.bus, "vm.lock", {**body, "action": "renew"}, expiry))
        ):
            pause = FIRST_PAUSE_SECONDS
            while (await context.call("vm.lock", {**body, "action": "take"}, VmLockResult)).ahead:
                if time.monotonic() >= deadline:
                    problem = f"Another attempt on {context.name} did not end within {duration_text(wait)}"
                    remedy = 'Try again, or give a longer "wait".'
                    raise TorporError("timeout", f"{problem}, and this one has not begun. {remedy}")
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            yield holder
    finally:
        try:
            await call(context.bus, "vm.lock", {**body, "action": "release"}, Model, Request(wait="30s"))
        except TorporError as error:
            # The lock expires by itself. Only a conflict matters, which says that another attempt took it.
            lost = error if error.code == "conflict" else None
    if lost:
        raise lost


@asynccontextmanager
async def rolling_back(context: VmContext, holder: str) -> AsyncIterator[None]:
    bus, vm = context.bus, context.name
    # A pending upgrade happens first. Otherwise the block would trigger it, and a rollback would undo it too.
    if (await get_vm(bus, vm)).next_template:
        await context.call("vm.restore", {"vm": vm}, Model)
    # With no forks, `vm.fork` only takes a snapshot, and does not wait for the store.
    snapshot = (
        await context.call("vm.fork", {"vm": vm, "count": 0, "snapshot_ttl": LEFTOVER_TTL}, VmForkResult)
    ).snapshot
    began_at = datetime.now(timezone.utc).isoformat()
    try:
        async with sharing_lock(RunningAttempt(context, holder)):
            yield
    except BaseException as cause:
        try:
            await call(bus, "vm.restore", {"vm": vm, "snapshot": snapshot, "lock": holder}, Model, Request())
        except TorporError as error:
            target = f"--at {began_at}" if has_code(error, "snapshot_damaged") else f"--snapshot {snapshot}"
            problem = f"The step failed ({cause!r}), and so did the rollback: {error}"
            raise reworded(error, f'{problem} Roll back with "torpor vm restore {vm} {target}".') from cause
        await call_quietly(bus, "snapshot.delete", {"snapshot": snapshot})
        raise
    await call_quietly(bus, "snapshot.delete", {"snapshot": snapshot})


@asynccontextmanager
async def sharing_lock(running: RunningAttempt) -> AsyncIterator[None]:
    """At its end it waits for the attempts that began inside it, even if the block did not."""
    outer = enclosing.get()
    enclosing.set((running, *outer))
    try:
        yield
    finally:
        # The sync client leaves a block in another context than it entered it, where `reset` would fail.
        enclosing.set(outer)
        running.is_open = False
        async with running.one_at_a_time:
            pass
