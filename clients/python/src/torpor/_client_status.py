"""The client's methods that only read. None wakes a VM, and all work while no host runs."""

import builtins
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Literal

from typing_extensions import Unpack

from torpor._bus.connection import Bus
from torpor._bus.event_reader import StreamSpan
from torpor._bus.letters import LetterContent, read_letter
from torpor._calls import lists
from torpor._calls.events import EventOptions, StoredEvent, stored_events
from torpor._calls.status import VmPage, collect, get_vm, list_page, read_logs
from torpor._concurrency.tasks import MaybeAwaitable
from torpor.models import Effect, Fork, Host, Letter, LogPiece, Snapshot, Template, Timer, TorporEvent, Vm


class StatusMethods:
    _bus: Bus

    async def get(self, vm: str) -> Vm:
        """Returns a VM's status. Like the lists, logs and events, it wakes nothing and works while no host runs."""
        return await get_vm(self._bus, vm)

    async def list(self) -> builtins.list[Vm]:
        """Lists every VM that is not deleted, sorted by name."""
        return await collect(lists.vms(self._bus))

    async def list_page(self, *, after: str | None = None, limit: int | None = None) -> VmPage:
        return await list_page(self._bus, after, limit)

    async def list_hosts(self) -> builtins.list[Host]:
        return await collect(lists.hosts(self._bus))

    async def list_snapshots(self) -> builtins.list[Snapshot]:
        return await collect(lists.snapshots(self._bus))

    async def list_templates(self) -> builtins.list[Template]:
        """Lists every version of every template."""
        return await collect(lists.templates(self._bus))

    async def list_forks(
        self, vm: str, *, scope: Literal["children", "family"] = "children", limit: int | None = None
    ) -> builtins.list[Fork]:
        """Lists a VM's own forks, oldest first. The scope `family` lists all forks that share its first ancestor."""
        return await collect(lists.forks(self._bus, vm, scope), limit)

    async def list_effects(self, vm: str, *, scope: Literal["vm", "family"] = "vm") -> builtins.list[Effect]:
        return await collect(lists.effects(self._bus, vm, scope))

    async def list_timers(self, vm: str) -> builtins.list[Timer]:
        return await lists.timers(self._bus, vm)

    async def list_letters(self, vm: str | None = None) -> builtins.list[Letter]:
        """Lists the dead letters of one VM, or of all, oldest first."""
        return await collect(lists.letters(self._bus, vm))

    async def read_letter(self, vm: str, letter: str) -> LetterContent:
        """Returns a dead letter's message. `letter` is the key that `list_letters` shows."""
        return await read_letter(self._bus, vm, letter)

    def logs(self, vm: str, *, follow: bool = False) -> AsyncGenerator[LogPiece, None]:
        """Yields the agent's stdout and stderr, oldest first. With `follow` it goes on until the loop is left."""
        return read_logs(self._bus, vm, follow)

    async def events(
        self,
        *,
        on_stream: Callable[[StreamSpan], MaybeAwaitable[object]] | None = None,
        on_other: Callable[[int], MaybeAwaitable[object]] | None = None,
        **options: Unpack[EventOptions],
    ) -> AsyncGenerator[TorporEvent, None]:
        """Yields the stored events, oldest first. An event can come twice, with the same id."""
        async with aclosing(stored_events(self._bus, options, on_stream, on_other)) as events:
            async for stored in events:
                yield stored.event

    def stored_events(
        self,
        *,
        on_stream: Callable[[StreamSpan], MaybeAwaitable[object]] | None = None,
        on_other: Callable[[int], MaybeAwaitable[object]] | None = None,
        **options: Unpack[EventOptions],
    ) -> AsyncGenerator[StoredEvent, None]:
        """Like `events`, but adds each event's `seq`, for a reader that keeps its own position.

        `on_stream` hears what the bus still has, at the start and after each outage. `on_other` hears the `seq` of
        each message that is skipped because it is not an event.
        """
        return stored_events(self._bus, options, on_stream, on_other)
