"""Finds out what a VM has made of a webhook's message or signal, from the reply or result that the bus has stored."""

from dataclasses import dataclass

from torpor._bus.connection import Bus
from torpor._bus.records import Table, VmRecord
from torpor._bus.responses import PLACES, Kind
from torpor._bus.stream import Content, Stream
from torpor._values.model import Model
from torpor._values.names import token
from torpor._values.parsing import parse, parse_json, parse_stored
from torpor.models import ErrorBody, WebhookAnswer


class UsedId(Model):
    receipt: str


class Cause(Model):
    id: str


class ControlEntry(Model):
    cause: Cause


class Result(Model):
    error: ErrorBody | None = None


@dataclass(frozen=True)
class Try:
    """One try at an event, under one id."""

    answer: WebhookAnswer
    next_id: str | None = None
    reply: Content | None = None


async def read_try(bus: Bus, vm: str, message: str, is_signal: bool) -> Try:
    def answer(**fields: object) -> WebhookAnswer:
        return parse(WebhookAnswer, {"message": message, **fields}, "answer of a webhook")

    kind: Kind = "result" if is_signal else "reply"
    used = await Stream(bus, "TORPOR_IDS").last(f"torpor.id.{kind}.{token(vm)}.{token(message)}")
    if not used:
        return Try(answer(state="pending"))
    receipt = token(parse_stored(UsedId, used.data, "record of an id").receipt)
    stream, prefix = PLACES[kind]
    response = await Stream(bus, stream).last(f"{prefix}.{vm}.{message}")
    # A host stores the id just before the response, so a missing response may be one that is still to come.
    if not response and await is_unfinished(bus, vm, message, None if is_signal else receipt):
        return Try(answer(state="pending"))
    response = response or await Stream(bus, stream).last(f"{prefix}.{vm}.{message}")
    state = state_of(response, is_signal)
    if is_signal or state["state"] == "answered":
        return Try(answer(**state), f"again-{receipt}", None if is_signal else response)
    # A letter outlives a reply that was removed to make room. A held letter may be moving, so that is looked for first.
    for stream, prefix in (("TORPOR_HELD", "torpor.held"), ("TORPOR_DEAD", "dead.letter")):
        if await Stream(bus, stream).last(f"{prefix}.{vm}.{receipt}"):
            state |= {"state": "failed", "letter": receipt}
    return Try(answer(**state), f"again-{receipt}")


async def read_last_try(bus: Bus, vm: str, message: str, is_signal: bool) -> Try:
    """Follows a failure to the next try, and so on. Returns the last that has ended, or else the first."""
    last = await read_try(bus, vm, message, is_signal)
    while last.next_id and last.answer.state in ("failed", "gone"):
        following = await read_try(bus, vm, last.next_id, is_signal)
        if following.answer.state == "pending":
            break
        last = following
    return last


async def is_unfinished(bus: Bus, vm: str, message: str, receipt: str | None) -> bool:
    """Whether the signal is still in its VM's control lane, or the VM has yet to move past the message at `receipt`."""
    if receipt is None:
        lane = Stream(bus, "TORPOR_CONTROL").each(f"torpor.control.{vm}")
        return message in [parse_stored(ControlEntry, each.data, "queued command").cause.id async for each in lane]
    stored = await Stream(bus, "TORPOR_INBOX").at(receipt)
    # The body of a held dead letter stays in the inbox, though its message has ended.
    if not stored or await Stream(bus, "TORPOR_HELD").last(f"torpor.held.{vm}.{receipt}"):
        return False
    record = await Table(bus, "vms").get(vm, VmRecord)
    if not record or any(aside.id == message for aside in (record.vm and record.vm.asides) or []):
        return True
    return stored.seq > record.answered.seq or stored.time_us > record.answered.time_us


def state_of(response: Content | None, is_signal: bool) -> dict[str, object]:
    if not response:
        return {"state": "gone"}
    if is_signal:
        error = parse_json(Result, response.data, "result of vm.signal").error
        return {"state": "failed", "error": error} if error else {"state": "answered"}
    if (code := response.header("Torpor-Error")) is None:
        return {"state": "answered"}
    if code == "cancelled":
        return {"state": "cancelled"}
    if response.header("Torpor-Dropped") is not None:
        return {"state": "dropped"}
    return {"state": "failed", "error": parse_json(ErrorBody, response.data, "failure reply")}
