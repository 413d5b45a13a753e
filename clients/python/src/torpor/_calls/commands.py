"""Sends any command, and reads its result."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from torpor._bus.connection import Bus
from torpor._bus.responses import submit_command
from torpor._calls.request import DEFAULT_WAIT, Request
from torpor._calls.submit import Submit, submit_and_wait
from torpor._errors import TorporError, invalid, quote
from torpor._generated.contract import COMMANDS
from torpor._generated.requests import VmExecBody, VmProcessBody
from torpor._values.duration import Duration, duration_ms
from torpor._values.model import Body, Model
from torpor._values.parsing import M, encode_body, parse_body, unwrap

DEFAULT_EXEC_TIMEOUT = "10m"
DEFAULT_STOP_GRACE = "10s"
BodyFields = Mapping[str, object]


async def call(bus: Bus, subject: str, fields: BodyFields, result: type[M], request: Request) -> M:
    """Waits for the command's result, or raises its error."""
    body = check(subject, fields)
    name = str(getattr(body, COMMANDS[subject][2])).partition("@")[0]
    request = replace(request, wait=request.wait_or(default_wait(body)))
    response = await submit_and_wait(bus, "result", name, prepare(bus, subject, body), request)
    return unwrap(result, response.data, f"result of {subject}")


async def call_quietly(bus: Bus, subject: str, fields: BodyFields, wait: Duration = "1m") -> None:
    """For a clean-up or a renewal, whose failure an expiry makes up for."""
    with suppress(TorporError):
        await call(bus, subject, fields, Model, Request(wait=wait))


def check(subject: str, fields: BodyFields) -> Body:
    if subject not in COMMANDS:
        remedy = f"Use one of: {', '.join(COMMANDS)}."
        raise TorporError("invalid_request", f"There is no command {quote(str(subject))}. {remedy}")
    if not isinstance(fields, Mapping):
        raise invalid(subject, "give its body as a dict")
    return parse_body(COMMANDS[subject][0], fields, subject)


def prepare(bus: Bus, subject: str, body: Body) -> Submit:
    data = encode_body(body, f"body of {subject}")
    return lambda headers: submit_command(bus, subject, data, headers)


def default_wait(body: Body) -> str:
    """It also covers the time that a program in the guest may take."""
    if isinstance(body, VmExecBody):
        timeout = "0s" if body.background else body.timeout or DEFAULT_EXEC_TIMEOUT
    elif isinstance(body, VmProcessBody):
        timeout = "never" if body.action == "attach" else body.grace or DEFAULT_STOP_GRACE
    else:
        return DEFAULT_WAIT
    total_ms = duration_ms(timeout, "timeout") + duration_ms(DEFAULT_WAIT, "wait")
    return "never" if total_ms == math.inf else f"{math.ceil(total_ms / 60_000)}m"
