"""Calls to JetStream's API, which are made again after an outage."""

import asyncio
import re
import time
import uuid

from torpor._bus.connection import Bus, Headers, UnansweredError, too_large
from torpor._bus.dial import RETRY_SECONDS
from torpor._errors import TorporError, invalid, quote
from torpor._values.model import Model
from torpor._values.parsing import M, decode_json, encode_json, parse

PATIENCE_SECONDS = 10
# An election takes up to 9 s, and can need a second round.
CLUSTER_PATIENCE_SECONDS = 25

CONSUMER_NOT_FOUND = 10014
NO_MESSAGE = 10037
MESSAGE_TOO_LARGE = 10054
STREAM_NOT_FOUND = 10059
STORE_FAILED = 10077
# A stream is offline, an earlier write is still being replicated (two codes), or there are too many requests.
TRANSIENT = (10118, 10158, 10164, 10167)
# nats-server has no code for a full disk, and passes on the error text of the failed system call.
OUT_OF_DISK = re.compile("no space left on device|disk quota exceeded", re.IGNORECASE)


class ApiFault(Model):
    code: int
    err_code: int = 0
    description: str = ""


class ApiAnswer(Model):
    error: ApiFault | None = None
    seq: int | None = None
    """Only the receipt of a write has it."""


class JetStreamError(TorporError):
    def __init__(self, fault: ApiFault) -> None:
        super().__init__("internal", f"The bus refused a call ({fault.description}).")
        self.fault = fault


async def api(bus: Bus, path: str, body: object, model: type[M]) -> M:
    answer = await call(bus, f"$JS.API.{path}", b"" if body is None else encode_json(body))
    return parse(model, answer, "answer of the bus")


async def submit(bus: Bus, subject: str, data: bytes, headers: Headers, *, signed: bool = True) -> None:
    """Returns once the bus has stored the request."""
    for name, value in headers.items():
        if not (isinstance(name, str) and re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name)):
            raise invalid("header", f"{quote(str(name))} is not a valid name")
        if not isinstance(value, str) or re.search("[\r\n\ud800-\udfff]", value):
            raise invalid("header", f"the value of {quote(name)} must be one line of text")
    try:
        # Each try has the same id, so that a lost receipt does not store the request twice.
        await call(bus, subject, data, {**headers, "Nats-Msg-Id": str(uuid.uuid4())}, signed=signed)
    except JetStreamError as error:
        if error.fault.err_code == MESSAGE_TOO_LARGE:
            raise too_large(len(data)) from None
        if error.fault.err_code != STORE_FAILED:
            raise
        remedy = "Try again when the backlog has shrunk."
        raise TorporError("queue_full", f"The bus refused {subject} ({error.fault.description}). {remedy}") from None


async def call(bus: Bus, subject: str, data: bytes, headers: Headers | None = None, *, signed: bool = False) -> object:
    """A call that timed out may have landed, so it must be safe to repeat."""
    deadline = deadline_of(bus)
    while True:
        try:
            sent = await bus.sign(subject, data, headers or {}) if signed else headers
            value = decode_json((await bus.request(subject, data, sent)).data, "answer of the bus")
        except UnansweredError as error:
            # In a cluster, a stream that is choosing a leader looks like one that does not exist.
            if error.code == "no_host" and not bus.nats.info.cluster:
                raise not_set_up() from None
            if error.code == "timeout" and await is_silent_for_full_disk(bus):
                raise disk_full() from None
            trouble = "timeout" if error.code == "timeout" else "disconnected"
        else:
            answer = parse(ApiAnswer, value, "answer of the bus")
            # Before 2.11, a leader answers a retry with the sequence 0 while the first try may yet be lost.
            if not answer.error and answer.seq != 0:
                return value
            trouble = transient(answer.error) if answer.error else "an earlier try has not been stored yet"
        if time.monotonic() > deadline:
            raise unavailable(bus, trouble)
        await asyncio.sleep(RETRY_SECONDS)


async def until_connected(bus: Bus) -> None:
    """Waits for the bus as long as any other request does."""
    deadline = deadline_of(bus)
    while not bus.is_connected:
        bus.closed.raise_if_ended()
        if time.monotonic() > deadline:
            raise unavailable(bus, "disconnected")
        await asyncio.sleep(RETRY_SECONDS)


def deadline_of(bus: Bus) -> float:
    return time.monotonic() + (CLUSTER_PATIENCE_SECONDS if bus.nats.info.cluster else PATIENCE_SECONDS)


def transient(fault: ApiFault) -> str:
    """Describes a fault that may pass, and raises any other."""
    if OUT_OF_DISK.search(fault.description):
        raise disk_full()
    if fault.err_code == STREAM_NOT_FOUND:
        raise not_set_up()
    if fault.err_code == STORE_FAILED or (fault.err_code not in TRANSIENT and fault.code != 503):
        raise JetStreamError(fault)
    return fault.description


async def is_silent_for_full_disk(bus: Bus) -> bool:
    """nats-server 2.15 gives no answer to a write that fails. `torpor up` answers here while its disk is full."""
    if bus.nats.info.server_name != "torpor-up":
        return False
    try:
        await bus.request("torpor.up.full", seconds=1)
    except TorporError:
        return False
    return True


def unavailable(bus: Bus, trouble: str) -> TorporError:
    if not (bus.nats.info.cluster and bus.is_connected):
        return TorporError(
            "bus_unavailable", f"The bus does not answer ({trouble}). Check that nats-server is running."
        )
    remedy = "Check that most servers of the bus are running, and that a host has set it up."
    return TorporError("bus_unavailable", f'No stream answers. {remedy} After an upgrade, run "torpor migrate".')


def disk_full() -> TorporError:
    return TorporError("disk_full", "The bus's disk is full. Free some space there and try again.")


def not_set_up() -> TorporError:
    remedy = 'Run "torpor up" or "torpor host", or after an upgrade "torpor migrate".'
    return TorporError("no_host", f"No host has set up this bus yet. {remedy}")
