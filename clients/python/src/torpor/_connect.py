"""Opens a client, async or sync."""

import os
from collections.abc import Awaitable, Generator
from typing import Any, cast

from typing_extensions import Unpack

from torpor._bus.address import explicit_url, is_home_full, parse_address, private_url
from torpor._bus.connection import Bus
from torpor._bus.credentials import Access, Credentials
from torpor._bus.jetstream import disk_full
from torpor._client import Torpor
from torpor._concurrency.portal import Portal
from torpor._errors import TorporError
from torpor._generated import sync


async def open_client(url: str | None, credentials: Credentials) -> Torpor:
    named = explicit_url(url)
    address = parse_address(named or await private_url())
    # Credentials in the environment are meant for a bus that the user named, not for that of `torpor up`.
    bus = Bus(Access(address, credentials, os.environ if named else {}))
    try:
        await bus.open(address.servers)
    except TorporError as error:
        if not named and is_home_full():
            raise disk_full() from error
        raise
    return Torpor(bus)


def connect(url: str | None = None, **credentials: Unpack[Credentials]) -> sync.Torpor:
    """Connects to the bus at `url`, else `NATS_URL`, else that of `torpor up`. Use `with`, or call `close()`."""
    return cast(sync.Torpor, Portal.shared().call(open_client, url, credentials))


def connect_async(url: str | None = None, **credentials: Unpack[Credentials]) -> "Connecting":
    """Connects to the bus at `url`, else `NATS_URL`, else that of `torpor up`. Use `async with`, or await it."""
    return Connecting(url, credentials)


class Connecting(Awaitable[Torpor]):
    def __init__(self, url: str | None, credentials: Credentials) -> None:
        self._url, self._credentials = url, credentials

    def __await__(self) -> Generator[Any, None, Torpor]:
        return open_client(self._url, self._credentials).__await__()

    async def __aenter__(self) -> Torpor:
        self._client = await self
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()
