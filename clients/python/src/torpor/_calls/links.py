"""Makes, lists and revokes a VM's links."""

import re
from collections.abc import Mapping
from datetime import datetime, timezone

from torpor._calls.context import VmContext
from torpor._calls.request import Request
from torpor._calls.status import get_vm
from torpor.models import Link, NewLink, VmLinkResult, VmUnlinkResult


async def create_link(context: VmContext, port: int, options: Mapping[str, object]) -> NewLink:
    body, request = Request.split(options, vm=context.name, port=port)
    return (await context.call("vm.link", body, VmLinkResult, request)).link


async def list_links(context: VmContext) -> list[Link]:
    links, now = (await get_vm(context.bus, context.name)).links or [], datetime.now(timezone.utc)
    return [link for link in links if link.expires_at is None or link.expires_at > now]


async def revoke_link(context: VmContext, id_or_url: str, options: Mapping[str, object]) -> None:
    url = re.match(r"https?://(\w+)\.", id_or_url)
    body, request = Request.split(options, vm=context.name, link=url[1] if url else id_or_url)
    await context.call("vm.unlink", body, VmUnlinkResult, request)
