"""Sends messages to an agent, and reads its replies."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torpor._bus.connection import Bus
from torpor._bus.inbox import send_to_inbox
from torpor._bus.responses import follow_chunks
from torpor._bus.stream import Content
from torpor._calls.request import NAMES, Request, assert_known
from torpor._calls.submit import Submit, submit_and_wait
from torpor._concurrency.streams import Data, to_bytes
from torpor._concurrency.tasks import MaybeAwaitable, settled
from torpor._errors import TorporError
from torpor._values.names import parse_name, to_request_id
from torpor._values.parsing import encode_json, parse, parse_json
from torpor.models import ErrorBody, Generation
from torpor.options import RequestOptions

# The server or the host would obey these headers, and might drop the message as a duplicate.
RESERVED_HEADER = re.compile("nats-|torpor-(parts|id|sender|signature)$", re.IGNORECASE)


class MessageOptions(RequestOptions, total=False):
    template: str
    """Creates the VM from this template if it does not exist."""
    snapshot: str
    """Creates the VM from this snapshot if it does not exist."""
    headers: Mapping[str, str]
    """Headers that the agent receives with the message."""


@dataclass(frozen=True)
class Payload:
    data: bytes

    def text(self) -> str:
        return self.data.decode("utf-8-sig", "replace")

    def json(self) -> Any:
        return json.loads(self.text())


@dataclass(frozen=True)
class Chunk(Payload):
    """A streamed part of an agent's answer."""

    index: int
    """Counted from 0. If it goes back, after a retry, discard the chunks that had this index or a later one."""
    attempt: int


@dataclass(frozen=True)
class Reply(Payload):
    """An agent's answer."""

    id: str
    """The id of the message that it answers."""
    content_type: str | None
    generation: Generation
    """The run of the VM that answered."""
    attempt: int
    """Which attempt at the message succeeded, counted from 1."""
    traceparent: str | None


async def send(
    bus: Bus,
    vm: str,
    message: object,
    on_chunk: Callable[[Chunk], MaybeAwaitable[object]] | None,
    options: MessageOptions,
) -> Reply:
    submit, request = prepare_message(bus, "send", vm, message, options)
    message_id = to_request_id(request.id)
    answered = submit_and_wait(bus, "reply", vm, submit, replace(request, id=message_id))
    if not on_chunk:
        return to_reply(message_id, await answered)

    async def pass_on(content: Content) -> None:
        index, attempt = (int(content.header(name) or 0) for name in ("Torpor-Index", "Torpor-Attempt"))
        await settled(on_chunk(Chunk(content.data, index, attempt)))

    return to_reply(message_id, await follow_chunks(bus, vm, message_id, answered, pass_on))


def prepare_message(bus: Bus, method: str, vm: str, message: object, options: MessageOptions) -> tuple[Submit, Request]:
    assert_known(method, options, *NAMES, "template", "snapshot", "headers")
    parse_name(vm)
    given = options.get("headers") or {}
    headers = {name: value for name, value in given.items() if not RESERVED_HEADER.match(str(name))}
    for name, source in [("Torpor-Template", options.get("template")), ("Torpor-Snapshot", options.get("snapshot"))]:
        if source is not None:
            headers[name] = source
    if not isinstance(message, Data) and "content-type" not in (str(name).lower() for name in headers):
        headers["Content-Type"] = "application/json"
    data = body_of(message)
    return lambda own: send_to_inbox(bus, vm, data, {**headers, **own}), Request.split(options)[1]


def body_of(message: object) -> bytes:
    return to_bytes(message) if isinstance(message, Data) else encode_json(message, "message")


def to_reply(message_id: str, content: Content) -> Reply:
    """Raises the reply's error if the message failed."""
    header = content.header
    if header("Torpor-Error") is not None:
        raise TorporError(parse_json(ErrorBody, content.data, "failure reply"))
    run = {"token": header("Torpor-Generation"), "counter": header("Torpor-Generation-Counter")}
    generation, attempt = parse(Generation, run, "reply"), int(header("Torpor-Attempt") or 0)
    return Reply(content.data, message_id, header("Content-Type"), generation, attempt, header("traceparent"))
