"""Forks a VM from a snapshot of it, and promotes a fork in its parent's place."""

from collections.abc import Mapping, Sized
from dataclasses import replace

from torpor._calls.context import VmContext
from torpor._calls.request import Request
from torpor._calls.status import get_vm
from torpor._calls.views import Restored, flattened
from torpor._errors import TorporError
from torpor._generated.contract import LIMITS
from torpor._values.names import step_id, to_request_id
from torpor._values.parsing import whole_number
from torpor.models import Parent, VmForkResult, VmPromoteResult


def fork_names(parent: str, call_id: str, count: int) -> tuple[str, list[str]]:
    """The snapshot's name and the forks'. They come from the call's id, so they are known before its result."""
    stem = step_id(call_id, parent)
    numbers = range(1, whole_number(count, "count", 1, LIMITS.forks) + 1)
    # 50 characters of the parent's name keep a fork's within 63.
    return f"fork-{stem}", [f"{parent[:50]}-{stem[:8]}-{number}" for number in numbers]


async def fork(context: VmContext, options: Mapping[str, object]) -> tuple[str, dict[str, TorporError | None]]:
    """Returns the snapshot, and for each fork's name the reason why it could not be created."""
    body, request = Request.split(options, vm=context.name, snapshot=None)
    call_id, names, count = to_request_id(request.id), body.get("names"), body.get("count")
    count = count if isinstance(count, int) else len(names) if isinstance(names, Sized) else 1
    body["snapshot"], made_up = fork_names(context.name, call_id, count)
    body["names"] = made_up if names is None else names
    result = await context.call("vm.fork", body, VmForkResult, replace(request, id=step_id(call_id, "fork")))
    return result.snapshot, {each.name: None if each.ok else TorporError(each.error) for each in result.children}


async def origin_of(context: VmContext) -> Parent:
    """The VM and the snapshot that a fork was made from."""
    if parent := (await get_vm(context.bus, context.name)).parent:
        return parent
    raise TorporError("invalid_request", f'{context.name} is not a fork. Make one with "torpor vm fork".')


async def parent_of(context: VmContext) -> str:
    parent = await origin_of(context)
    found = await get_vm(context.bus, parent.vm)
    if found.uid == parent.uid and found.state != "deleted":
        return parent.vm
    problem = f"{parent.vm}, which {context.name} was forked from, has been deleted."
    raise TorporError("not_found", f"{problem} Go on with {context.name} itself.")


async def promote(context: VmContext, options: Mapping[str, object]) -> Restored:
    body, request = Request.split(options, vm=await parent_of(context), fork=context.name)
    return flattened(Restored, await context.call("vm.promote", body, VmPromoteResult, request))
