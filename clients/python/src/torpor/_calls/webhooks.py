"""`client.webhooks`: reads the log of webhook deliveries, and has a gateway replay one."""

import builtins
import math
import re

from torpor._bus.connection import Bus
from torpor._bus.webhook_log import DELIVERIES, NOISE, LogEntry, LogFilter, get_entry, list_entries, read_payload
from torpor._calls.webhook_answers import read_last_try, read_try
from torpor._errors import TorporError, invalid, quote
from torpor._generated.contract import LIMITS, WEBHOOK_LOG_LIMITS, WEBHOOK_OUTCOMES
from torpor._values.duration import Moment, from_microseconds, to_microseconds, to_time
from torpor._values.model import Model
from torpor._values.names import parse_name, token
from torpor._values.parsing import one_of, parse, whole_number
from torpor.models import Routing, WebhookAnswer, WebhookDelivery

ENTRY_KEY = re.compile(r"[0-9]{1,15}-[0-9]{1,16}")
# A gateway has 8 s to store a large message, and must read its payload first.
REPLAY_SECONDS = 15
# How many of an id's entries are read to see whether several webhooks have that id.
COMPARED_ENTRIES = 50


class WebhookReply(Model):
    data: bytes
    content_type: str | None = None


class WebhookDetails(WebhookDelivery):
    payload: bytes | None = None
    """The event as an agent gets it. None if it was not kept, or has been removed to make room."""
    later_answer: WebhookAnswer | None = None
    """If the message failed and was tried again: how the last of those tries ended."""
    reply: WebhookReply | None = None
    """What the agent answered, in the last try."""


class Webhooks:
    """The requests that gateways have received for their webhooks in the last seven days."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def list(
        self,
        *,
        hook: str | None = None,
        id: str | None = None,
        outcome: str | None = None,
        since: Moment | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[WebhookDelivery]:
        """Lists deliveries, newest first. `id` is the provider's own, and `before` the last `entry` of a page."""
        limit = WEBHOOK_LOG_LIMITS.listed_by_default if limit is None else limit
        whole_number(limit, '"limit"', 1, WEBHOOK_LOG_LIMITS.listed)
        if outcome is not None:
            one_of(outcome, '"outcome"', *WEBHOOK_OUTCOMES.all)
        if before is not None and not ENTRY_KEY.fullmatch(str(before)):
            raise invalid('"before"', 'use the "entry" that the list shows')
        wanted = LogFilter(
            None if hook is None else parse_name(hook, "hook"),
            None if id is None else parse_id(id),
            outcome,
            0 if since is None else to_microseconds(to_time(since, "since")),
            math.inf if before is None else int(before.partition("-")[2]),
        )
        entries = [
            entry for name in (DELIVERIES, NOISE) for entry in await list_entries(self._bus, name, wanted, limit)
        ]
        entries.sort(key=lambda entry: -entry.time_us)
        return [parse(WebhookDelivery, await self._fields(entry), "delivery") for entry in entries[:limit]]

    async def read(self, delivery: str, *, hook: str | None = None) -> WebhookDetails:
        """Returns a delivery with its payload and the agent's reply. Give an `entry`, or the provider's id."""
        entry = await self._find(delivery, hook)
        record, fields = entry.record, await self._fields(entry)
        if (payload := await read_payload(self._bus, record)) is not None:
            fields["payload"] = payload
        if record.vm and record.message:
            last = await read_last_try(self._bus, record.vm, record.message, record.signal is not None)
            fields["answer" if last.answer.message == record.message else "laterAnswer"] = last.answer
            if last.reply:
                fields["reply"] = {"data": last.reply.data, "contentType": last.reply.header("Content-Type")}
        return parse(WebhookDetails, fields, "delivery")

    async def replay(self, delivery: str, *, hook: str | None = None) -> Routing:
        """Has a running gateway send the event through its present routes, and returns where it went."""
        entry = await self._find(delivery, hook)
        record = entry.record
        if not record.payload:
            problem = f"The entry {entry.key} ({record.outcome}) has no payload to replay."
            raise TorporError("invalid_request", f"{problem} Have the provider deliver it again.")
        try:
            subject = f"live.webhook.{token(record.hook)}"
            return await self._bus.ask(subject, {"entry": entry.key}, Routing, REPLAY_SECONDS, signed=True)
        except TorporError as error:
            if error.code != "no_host":
                raise
            message = f"No running gateway has the webhook {record.hook}. Start one whose file names it."
            raise TorporError("no_host", message) from None

    async def _find(self, delivery: str, hook: str | None) -> LogEntry:
        """Anyone can send an unsigned request that claims an id, so an id stands for its signed event if it has one."""
        wanted = LogFilter(None if hook is None else parse_name(hook, "hook"), parse_id(delivery))
        by_key = await get_entry(self._bus, delivery) if ENTRY_KEY.fullmatch(delivery) else None
        if by_key and hook in (None, by_key.record.hook):
            return by_key
        signed = await list_entries(self._bus, DELIVERIES, wanted, COMPARED_ENTRIES)
        if len(hooks := sorted({entry.record.hook for entry in signed})) > 1:
            problem = f"The webhooks {', '.join(hooks)} each have the id {quote(delivery)}."
            raise TorporError("conflict", f"{problem} Name the hook, or give the entry.")
        if found := signed or await list_entries(self._bus, NOISE, wanted, 1):
            return found[0]
        remedy = f'It keeps {LIMITS.outcome_days} days at most. List them with "torpor webhook ls".'
        raise TorporError("not_found", f"The webhook log has no delivery {quote(delivery)}. {remedy}")

    async def _fields(self, entry: LogEntry) -> dict[str, object]:
        record = entry.record
        fields: dict[str, object] = record.model_dump(by_alias=True, exclude_unset=True, exclude={"payload"})
        fields |= {"entry": entry.key, "receivedAt": from_microseconds(entry.time_us)}
        if record.payload:
            fields["bytes"] = record.payload.bytes
        if record.vm and record.message:
            fields["answer"] = (await read_try(self._bus, record.vm, record.message, record.signal is not None)).answer
        return fields


def parse_id(text: str) -> str:
    if not (isinstance(text, str) and text):
        raise invalid("id", "give the provider's id or an entry, as text")
    return text
