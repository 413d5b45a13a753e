"""Stores a command or a message on the bus, and waits for its response or only until it is stored."""

from collections.abc import Callable

from torpor._bus.connection import Bus, Headers
from torpor._bus.responses import Kind, wait_for_response
from torpor._bus.stream import Content
from torpor._calls.request import DEFAULT_WAIT, Request
from torpor._calls.status import get_vm
from torpor._concurrency.tasks import Work, alongside, first_of
from torpor._errors import TorporError, quote
from torpor._values.duration import duration_text, positive_seconds
from torpor._values.names import to_request_id

Submit = Callable[[Headers], Work[None]]
"""Stores one request on the bus, with these headers added to its own."""


class WaitError(TorporError):
    """The sender stopped waiting. The request itself has not failed."""


async def submit_and_wait(bus: Bus, kind: Kind, name: str, submit: Submit | None, request: Request) -> Content:
    """`name` is the VM, snapshot or template under which the response is stored."""
    request_id, wait = to_request_id(request.id), request.wait_or(DEFAULT_WAIT)
    send = (lambda: submit(headers_of(request_id, request))) if submit else None
    if response := await wait_for_response(bus, kind, name, request_id, positive_seconds(wait, "wait"), send):
        return response
    advice = f"The request stays queued: repeat it with the id {request_id} to wait again."
    hint = await explain_delay(bus, kind, name)
    raise WaitError("timeout", f"No {kind} came within {duration_text(wait)}. {advice} {hint}")


async def submit_only(submit: Submit, request: Request) -> str:
    """Returns the id once the bus has stored the request. A call that failed may have stored it all the same."""
    request_id, wait = to_request_id(request.id), request.wait_or("30s")
    seconds = positive_seconds(wait, "wait")
    with alongside(submit(headers_of(request_id, request))) as storing:
        if not await first_of(storing, seconds=seconds):
            message = f"The bus did not confirm the request within {duration_text(wait)}. Send it again."
            raise TorporError("bus_unavailable", message)
        storing.result()
    return request_id


def headers_of(request_id: str, request: Request) -> Headers:
    return {"Torpor-Id": request_id} | ({} if request.traceparent is None else {"traceparent": request.traceparent})


async def explain_delay(bus: Bus, kind: Kind, name: str) -> str:
    try:
        vm = await get_vm(bus, name)
    except TorporError:
        return "Check that a host is running."
    if error := vm.unplaced or vm.error:
        return f"The VM is {vm.state}: {error.message}"
    if vm.waiting_for:
        return f"The agent waits for the signal {quote(vm.waiting_for[0])}."
    if kind == "reply" and vm.state == "running":
        return f'The VM is running, and its agent has not answered. See what it does with "torpor vm logs {name}".'
    return "Check that a host is running."
