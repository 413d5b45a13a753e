"""Read-only requests. Each asks a host, and reads the bus itself if none answers. None wakes a VM."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeVar

from torpor._bus import status as stored
from torpor._bus.connection import Bus
from torpor._bus.records import require_bus_version
from torpor._bus.status import Items
from torpor._concurrency.tasks import T
from torpor._errors import TorporError, has_code
from torpor._generated.contract import LIMITS, STATUS_BODIES
from torpor._values.names import parse_name
from torpor._values.parsing import M, encode_body, parse_body, whole_number
from torpor.models import LogPiece, StatusVmGetResponse, StatusVmListResponse, StatusVmLogsResponse, Vm

FOLLOW_SECONDS = 0.5
# The wait is short, because the request may have gone to a host that is stuck.
HOST_WAIT_SECONDS = 2
Cursor = TypeVar("Cursor")


@dataclass(frozen=True)
class VmPage:
    vms: list[Vm]
    next: str | None
    """Pass it as `after` until it is None. Even a short page can have one."""


async def ask_host(bus: Bus, subject: str, fields: Mapping[str, object], response: type[M]) -> M | None:
    """None if no host answers, or the answer is too large for one message. The caller then reads the bus."""
    data = encode_body(parse_body(STATUS_BODIES[subject], fields, f"request to {subject}"), "request")
    try:
        return await bus.ask(subject, data, response, HOST_WAIT_SECONDS)
    except TorporError as error:
        if not has_code(error, "no_host", "timeout", "too_large", "bus_unavailable"):
            raise
    await require_bus_version(bus)
    return None


async def get_vm(bus: Bus, vm: str) -> Vm:
    answer = await ask_host(bus, "status.vm.get", {"vm": parse_name(vm)}, StatusVmGetResponse)
    return answer.vm if answer else await stored.get_vm(bus, vm)


async def list_page(bus: Bus, after: str | None, limit: int | None) -> VmPage:
    if answer := await ask_host(bus, "status.vm.list", {"after": after, "limit": limit}, StatusVmListResponse):
        return VmPage(answer.vms, answer.next)
    return VmPage(*await stored.vm_page(bus, after or "", limit or LIMITS.page_items))


async def each_item(
    bus: Bus,
    subject: str,
    fields: Mapping[str, object],
    response: type[M],
    page_of: Callable[[M], tuple[list[T], Cursor | None]],
    after: Cursor,
    read_bus: Callable[[Cursor], Items[T]],
) -> Items[T]:
    """Asks for page after page, from `after` on. From the first that no host answers, `read_bus` gives the rest."""
    while answer := await ask_host(bus, subject, {**fields, "after": after or None}, response):
        items, more = page_of(answer)
        for item in items:
            yield item
        if more is None:
            return
        after = more
    async for item in read_bus(after):
        yield item


async def collect(items: Items[T], limit: int | None = None) -> list[T]:
    if limit is not None and whole_number(limit, "limit", 0) == 0:
        return []
    found = []
    async with aclosing(items):
        async for item in items:
            found.append(item)
            if len(found) == limit:
                break
    return found


async def read_logs(bus: Bus, vm: str, follow: bool) -> Items[LogPiece]:
    seq = 0
    while True:
        async for piece in each_item(
            bus,
            "status.vm.logs",
            {"vm": vm},
            StatusVmLogsResponse,
            lambda page: (page.pieces, page.next),
            seq,
            lambda after: stored.logs(bus, vm, after),
        ):
            seq = piece.seq
            yield piece
        if not follow:
            return
        await asyncio.sleep(FOLLOW_SECONDS)
