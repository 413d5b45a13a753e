"""Drains or resumes a host."""

import asyncio
import time
from collections.abc import Mapping

from torpor._bus.connection import Bus
from torpor._bus.records import Table
from torpor._errors import TorporError
from torpor._values.duration import Duration, positive_seconds
from torpor._values.model import Model
from torpor._values.names import parse_name
from torpor.models import Host

POLL_SECONDS = 0.2


async def order_host(bus: Bus, host_id: str, order: Mapping[str, str], wait: Duration) -> Host:
    """Sends the order, and returns once the host's record shows that it has been carried out."""
    deadline = time.monotonic() + positive_seconds(wait, "wait")
    try:
        await bus.ask(f"live.host.{parse_name(host_id, 'host id')}", order, Model, signed=True)
    except TorporError as error:
        if error.code != "no_host":
            raise
        message = f'No host named {host_id} is running. List them with "torpor host ls".'
        raise TorporError("not_found", message) from None
    while True:
        host = await Table(bus, "hosts").get(host_id, Host)
        if host and host.state in (("drained", "stopped") if order["op"] == "drain" else ("serving",)):
            return host
        if not host or host.state == "lost" or time.monotonic() > deadline:
            state = host.state if host else "gone"
            raise TorporError("timeout", f'{host_id} is {state}. Its log and "torpor vm ls" say what holds it up.')
        await asyncio.sleep(POLL_SECONDS)
