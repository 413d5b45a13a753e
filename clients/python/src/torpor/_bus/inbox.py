"""Stores the messages for a VM's agent. A body that is too large for one NATS message is stored in parts first."""

import re
import secrets
import time

from torpor._bus.connection import Bus, Headers
from torpor._bus.jetstream import submit
from torpor._bus.stream import Stream
from torpor._errors import TorporError
from torpor._generated.contract import BUDGETS, LIMITS
from torpor._values.names import is_name, token
from torpor._values.parsing import MIB

PARTS_HEADER = "Torpor-Parts"
# A sender gives up after this long, well before a host could take its first part for an orphan.
SENDING_SECONDS = 120


async def send_to_inbox(bus: Bus, vm: str, data: bytes, headers: Headers) -> None:
    """Returns once the bus has stored the whole message. A large one is refused if the VM is over its budget."""
    subject = f"vm.inbox.{token(vm)}"
    if len(data) <= LIMITS.message_header_bytes:
        return await submit(bus, subject, data, headers)
    async with bus.large_messages:
        await assert_room(bus, vm)
        # NATS's limit includes the headers, so a body is sent whole only if it leaves ample space for them.
        if len(data) <= LIMITS.message_bytes - 2 * LIMITS.message_header_bytes:
            return await submit(bus, subject, data, headers)
        await submit(bus, subject, b"", {PARTS_HEADER: await store_parts(bus, vm, data), **headers})


async def assert_room(bus: Bus, vm: str) -> None:
    """Hosts mark a VM whose inbox is over its budget. A user who may not read the mark is let through."""
    try:
        mark = await Stream(bus, "TORPOR_FULL").last(f"torpor.full.{token(vm)}")
    except TorporError as error:
        if error.code == "forbidden":
            return
        raise
    if mark:
        problem = f"{vm} has {BUDGETS.inbox // MIB} MiB of large messages waiting, which is the limit."
        remedy = "Send this again when it has worked through them, or delete its large dead letters."
        raise TorporError("queue_full", f"{problem} {remedy}")


async def store_parts(bus: Bus, vm: str, data: bytes) -> str:
    """Returns the value of the header that names the parts."""
    if len(data) > LIMITS.large_message_bytes:
        problem = f"The body has {len(data)} bytes, and the limit is {LIMITS.large_message_bytes}."
        raise TorporError("too_large", f"{problem} Write it to a file in the VM, and send its path.")
    key = secrets.token_hex(12)
    deadline = time.monotonic() + SENDING_SECONDS
    starts = range(0, len(data), LIMITS.part_bytes)
    for index, start in enumerate(starts):
        part = data[start : start + LIMITS.part_bytes]
        await submit(bus, f"vm.part.{token(vm)}.{key}.{index}", part, {}, signed=False)
        if time.monotonic() > deadline:
            message = "The bus took too long over the parts of a large message. Send it again."
            raise TorporError("bus_unavailable", message)
    return f"{key} {len(starts)}"


async def read_parts(bus: Bus, vm: str, header: str) -> bytes:
    """Joins the parts up to the first that is missing or bad, which may be why the message was dead-lettered."""
    found = re.fullmatch(r" *(\S+) +([1-9][0-9]{0,8})( .*)?", header)
    if not found or not is_name(found[1]) or int(found[2]) > LIMITS.large_message_bytes // LIMITS.part_bytes:
        return b""
    pieces = []
    for index in range(int(found[2])):
        part = await Stream(bus, "TORPOR_PARTS").last(f"vm.part.{token(vm)}.{found[1]}.{index}")
        if not part or len(part.data) > LIMITS.part_bytes:
            break
        pieces.append(part.data)
    return b"".join(pieces)
