import asyncio

from torpor._bus.connection import Bus, ClosedClientError
from torpor._tunnel.tunnel import Tunnel
from torpor._values.names import valid_traceparent

MAX_PRINCIPAL_CHARACTERS = 128


class TunnelPool:
    """The tunnels of one connection to the bus. All handles share one tunnel for each VM and principal."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._tunnels: dict[tuple[str, str | None], Tunnel] = {}

    def tunnel_for(self, vm: str, principal: str | None, traceparent: str | None) -> Tunnel:
        """`traceparent` goes into the events of a tunnel that this call makes."""
        key = (vm, principal or (self._bus.user or "")[:MAX_PRINCIPAL_CHARACTERS] or None)
        if key not in self._tunnels:
            opening = {"principal": key[1], "traceparent": valid_traceparent(traceparent)}
            self._tunnels[key] = Tunnel(self._bus, vm, {name: value for name, value in opening.items() if value})
            self._tunnels[key].ended.listen(lambda _: self._tunnels.pop(key))
        return self._tunnels[key]

    async def close(self) -> None:
        """Ends every call in progress. It takes at most about a second, even if no host answers."""
        tunnels = list(self._tunnels.values())
        for tunnel in tunnels:
            tunnel.fail(ClosedClientError())
        await asyncio.gather(*(tunnel.closed for tunnel in tunnels))
