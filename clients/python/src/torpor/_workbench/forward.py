"""Listens on this machine, and carries each connection to a port of the guest."""

import asyncio
import errno
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from typing_extensions import Self

from torpor._bus.connection import ClosedClientError
from torpor._calls.context import VmContext
from torpor._concurrency.tasks import MaybeAwaitable, spawn, tell
from torpor._errors import TorporError
from torpor._values.parsing import whole_number
from torpor._workbench.connection import Connection
from torpor._workbench.local_files import IS_WINDOWS

# A VM has 2,048 streams, so this leaves some for commands and files.
MAX_CONNECTIONS = 2000
# How many free ports of IPv4 are tried, to find one that is also free on IPv6.
MAX_PORT_TRIES = 10
OnError = Callable[[TorporError], MaybeAwaitable[object]]


class Forward:
    """A local port that leads into the VM. A new connection wakes the VM. Leaving a `with` block closes the port."""

    address: str
    port: int

    def __init__(self, context: VmContext, guest_port: int, on_error: OnError | None) -> None:
        self._context, self._on_error = context, on_error
        self._guest_port = whole_number(guest_port, "port", 1, 65_535)
        self._servers: list[asyncio.Server] = []
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._removals: list[Callable[[], object]] = []

    async def close(self) -> None:
        """Also ends the connections."""
        self._stop()
        if self._connections:
            await asyncio.wait(self._connections)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _listen(self, port: int, address: str | None) -> Self:
        whole_number(port, "local_port", 0, 65_535)
        try:
            sockets = [bind(address, port)] if address is not None else bind_loopback(port)
        except OSError as error:
            raise TorporError("conflict", f"Cannot listen here ({error}). Choose another local port.") from error
        self.address, self.port = sockets[0].getsockname()[:2]
        try:
            for each in sockets:
                self._servers.append(await asyncio.start_server(self._accept, sock=each, backlog=MAX_CONNECTIONS))
            for ending in (self._context.bus.closed, self._context.stopped):
                ending.raise_if_ended()
                self._removals.append(ending.listen(lambda _: self._stop()))
        except BaseException:
            self._stop()
            raise
        return self

    def _stop(self) -> None:
        while self._removals:
            self._removals.pop()()
        for server in self._servers:
            server.close()
        for task, writer in self._connections.items():
            writer.transport.abort()
            task.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A connection that was closed while its VM slept stays until the next wake, but is not counted.
        is_near_limit = len(self._connections) >= MAX_CONNECTIONS
        if is_near_limit and sum(not each.is_closing() for each in self._connections.values()) >= MAX_CONNECTIONS:
            writer.transport.abort()
            problem = f"{MAX_CONNECTIONS} connections to port {self._guest_port} are open, which is the limit."
            spawn(tell(self._on_error, TorporError("queue_full", f"{problem} Close some.")))
            return
        task = spawn(self._serve(Connection(self._context, self._guest_port, reader, writer), writer))
        self._connections[task] = writer
        task.add_done_callback(self._connections.pop)

    async def _serve(self, connection: Connection, writer: asyncio.StreamWriter) -> None:
        try:
            await connection.carry()
            writer.close()
            await writer.wait_closed()
        except OSError:
            # The local program has dropped its connection, which is no fault of the VM's.
            writer.transport.abort()
        except TorporError as error:
            if connection.is_half_answered:
                reset_on_close(writer)
            writer.transport.abort()
            if not isinstance(error, ClosedClientError):
                spawn(tell(self._on_error, error))


def reset_on_close(writer: asyncio.StreamWriter) -> None:
    """A reset tells the client that the answer it was reading is not whole."""
    linger = struct.pack("hh" if IS_WINDOWS else "ii", 1, 0)
    with suppress(OSError):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


def bind(address: str, port: int) -> socket.socket:
    server = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    # Its connections inherit this, so that small writes are not held back.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def bind_loopback(port: int, tries: int = MAX_PORT_TRIES) -> list[socket.socket]:
    first = bind("127.0.0.1", port)
    try:
        return [first, bind("::1", first.getsockname()[1])]
    except OSError as error:
        # Any other error means that this machine has no IPv6.
        if error.errno != errno.EADDRINUSE:
            return [first]
        # With only half of the port, "localhost" could lead to another program.
        first.close()
        if port != 0 or tries == 1:
            raise
    return bind_loopback(port, tries - 1)
