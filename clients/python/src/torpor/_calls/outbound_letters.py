"""The outbound deliveries that gateways gave up on. A letter is one message: a line of JSON, and then the body."""

import base64
import builtins
import re

from torpor._bus.connection import Bus
from torpor._bus.stream import Message, Stream
from torpor._errors import TorporError, invalid
from torpor._generated.contract import GATEWAY_LIMITS
from torpor._values.model import Model
from torpor._values.names import UNREADABLE_NAME, is_name, token
from torpor._values.parsing import parse, parse_json, parse_stored
from torpor.models import CloudEvent, OutboundLetter, OutboundRecord

# The target's time to answer, and some more for the bus.
RESEND_SECONDS = GATEWAY_LIMITS.answer_ms / 1000 + 15


class OutboundLetterContent(OutboundLetter):
    event: CloudEvent
    """What the target should have received."""


class OutboundLetters:
    """The outbound deliveries that gateways gave up on. They stay until they are resent or deleted."""

    def __init__(self, bus: Bus) -> None:
        self._stream = Stream(bus, "TORPOR_GATEWAY")

    async def list(self, vm: str | None = None) -> builtins.list[OutboundLetter]:
        """Lists the letters of one VM, or of all, oldest first."""
        subject = f"dead.outbound.{'*' if vm is None else token_of(vm)}.*.*"
        return [parse(OutboundLetter, dict(record_of(each)), "letter") async for each in self._stream.each(subject)]

    async def read(self, vm: str, letter: str) -> OutboundLetterContent:
        """Returns a letter, with the CloudEvent that its target should have received."""
        message = await self._find(vm, letter)
        record = record_of(message)
        event = event_of(record, message.data.partition(b"\n")[2])
        return parse(OutboundLetterContent, {**dict(record), "event": event}, "letter")

    async def resend(self, vm: str, letter: str) -> None:
        """Has a running gateway try the delivery once more. The letter is deleted only if the target accepts it."""
        target = record_of(await self._find(vm, letter)).target
        body = {"vm": vm, "letter": letter}
        try:
            await self._stream.bus.ask(f"live.outbound.{token(target)}", body, Model, RESEND_SECONDS)
        except TorporError as error:
            if error.code != "no_host":
                raise
            message = f"No running gateway has the outbound target {target}. Start one whose file names it."
            raise TorporError("no_host", message) from None

    async def delete(self, vm: str, letter: str) -> None:
        await self._stream.delete((await self._find(vm, letter)).seq)

    async def _find(self, vm: str, letter: str) -> Message:
        if not (isinstance(letter, str) and re.fullmatch("[0-9a-f]{20}", letter)):
            raise invalid("letter", 'use the "letter" that the list shows')
        if message := await self._stream.next(f"dead.outbound.{token_of(vm)}.{letter}.*"):
            return message
        remedy = 'List them with "torpor gateway letter ls".'
        raise TorporError("not_found", f"{vm} has no dead outbound letter {letter}. {remedy}")


def token_of(vm: str) -> str:
    """A letter's `vm` comes from an event's subject, which can be any text."""
    return vm if is_name(vm) else UNREADABLE_NAME


def record_of(message: Message) -> OutboundRecord:
    return parse_stored(OutboundRecord, message.data.partition(b"\n")[0], "dead outbound letter")


def event_of(record: OutboundRecord, body: bytes) -> CloudEvent:
    """The letter of a reply or an outbox message has only its bytes, as its event might not fit on the bus."""
    if not record.said:
        return parse_json(CloudEvent, body, "event")
    try:
        content = {"text": body.decode()}
    except UnicodeDecodeError:
        content = {"base64": base64.b64encode(body).decode()}
    data = record.said.model_dump(by_alias=True, exclude_unset=True)
    trace = {"traceparent": data.pop("traceparent")} if "traceparent" in data else {}
    fixed = {"specversion": "1.0", "source": "/torpor/bus", "datacontenttype": "application/json"}
    own = {"id": record.id, "type": record.type, "subject": record.vm, "time": record.sent_at}
    return parse(CloudEvent, {**fixed, **own, **trace, "data": data | content}, "event")
