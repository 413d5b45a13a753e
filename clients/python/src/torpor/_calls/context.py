"""What the workbench and branching need to work on one VM."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from torpor._bus.connection import Bus
from torpor._calls.commands import BodyFields, call
from torpor._calls.request import Request
from torpor._concurrency.ending import Ending
from torpor._tunnel.pool import TunnelPool
from torpor._values.parsing import M


class CallWatcher(Protocol):
    """Receives the output of one message or command, for the judges of a race."""

    async def output(self, text: str) -> None: ...

    async def end(self, text: str) -> None: ...


@dataclass(frozen=True)
class VmContext:
    bus: Bus
    tunnels: TunnelPool
    name: str
    principal: str | None = None
    stopped: Ending = field(default_factory=Ending)
    """Ends every call that is made with this context. A race ends that of a branch."""
    watch: Callable[[str], CallWatcher] | None = None

    def sibling(self, name: str) -> "VmContext":
        """Another VM, or this one, for calls that go on when this context is stopped."""
        return VmContext(self.bus, self.tunnels, name, self.principal)

    async def call(self, subject: str, fields: BodyFields, result: type[M], request: Request | None = None) -> M:
        return await self.stopped.guard(call(self.bus, subject, fields, result, request or Request()))
