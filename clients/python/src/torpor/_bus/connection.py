"""A connection to NATS that comes back after an outage, and turns the bus's refusals into errors."""

import asyncio
import itertools
import re
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress

from nats import errors
from nats.aio.msg import Msg

from torpor._bus.credentials import Access
from torpor._bus.dial import CALL_SECONDS, NatsClient
from torpor._bus.signer import Signer
from torpor._concurrency.ending import Ending
from torpor._concurrency.tasks import Changes, first_of, log, spawn
from torpor._errors import TorporError
from torpor._generated.contract import LIMITS
from torpor._values.names import is_name
from torpor._values.parsing import MIB, M, encode_json, unwrap

ASK_SECONDS = 10
CLOSE_SECONDS = 1
# Packets are dropped while this much waits for the socket, or to be read. Their tunnels send them again.
MAX_WAITING_BYTES = 32 * MIB
# Large messages all pass the check of the VM's budget before any is counted, so only a few are sent at once.
LARGE_AT_ONCE = 8
DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"')
Headers = Mapping[str, str]


class UnansweredError(TorporError):
    """No answer came. An error that the other end answered with can have the same code."""


class ClosedClientError(TorporError):
    def __init__(self) -> None:
        super().__init__("bus_unavailable", "The connection to the bus was closed.")


class Bus:
    def __init__(self, access: Access) -> None:
        self.user = access.user
        self.closed = Ending()
        self.on_reconnect: set[Callable[[], None]] = set()
        self.large_messages = asyncio.Semaphore(LARGE_AT_ONCE)
        self.nats = NatsClient(access)
        self._inbox = f"{access.inbox_prefix}.{secrets.token_hex(11)}"
        self._numbers = itertools.count()
        self._answers: dict[str, Callable[[Msg], None]] = {}
        self._denial_listeners: dict[object, tuple[str, Callable[[TorporError], None]]] = {}
        self._inbox_denied = Ending()
        self._unsent: deque[tuple[str, bytes, str]] = deque()
        self._signer = Signer(self.user or "", self._request_bytes)
        self.on_reconnect.add(self._signer.forget_key)

    async def open(self, servers: list[str]) -> None:
        async def on_answer(message: Msg) -> None:
            if listener := self._answers.get(message.subject):
                listener(message)

        self.on_denial(f"{self._inbox}.*", self._inbox_denied.end)
        try:
            await self.nats.dial(servers, self._hear_error, self._hear_reconnect, self._hear_close)
            await self.nats.subscribe(f"{self._inbox}.*", cb=on_answer)
        except BaseException:
            await self.close()
            raise

    @property
    def is_connected(self) -> bool:
        return self.nats.is_connected and self.closed.reason is None

    async def close(self) -> None:
        await self._send_posted()
        self._hear_close()
        # Closing first sends what is left, which a server that is frozen never takes.
        await first_of(spawn(self.nats.close()), seconds=CLOSE_SECONDS)

    def new_inbox(self) -> str:
        return f"{self._inbox}.pull.{next(self._numbers)}"

    async def publish(self, subject: str, data: bytes, reply: str, headers: Headers | None = None) -> None:
        self.closed.raise_if_ended()
        # A server hangs up on a message that is too large, and nats-py leaves the headers out of its own check.
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        if len(data) + len(f"NATS/1.0\r\n{lines}\r\n".encode()) > self.nats.max_payload:
            raise too_large(len(data))
        try:
            await self._send_posted()
            await self.nats.publish(subject, data, reply, dict(headers) if headers else None)
        except (errors.Error, OSError) as error:
            raise UnansweredError("bus_unavailable", "The bus is away. Check that nats-server is running.") from error

    def post(self, subject: str, data: bytes, reply: str = "") -> None:
        """Publishes soon, and before any later request. The data is dropped if the bus is away or far behind."""
        if self.is_connected and self.nats.pending_data_size <= MAX_WAITING_BYTES:
            self._unsent.append((subject, data, reply))
            if len(self._unsent) == 1:
                spawn(self._send_posted())

    async def _send_posted(self) -> None:
        while self._unsent:
            with suppress(errors.Error, OSError):
                await self.nats.publish(*self._unsent.popleft())

    async def request(
        self, subject: str, data: bytes = b"", headers: Headers | None = None, seconds: float = CALL_SECONDS
    ) -> Msg:
        """Unlike nats-py's own, it fails at once if the subject is denied, or the connection is closed or lost."""
        outcomes: list[Msg | Exception] = []
        changes = Changes()

        def settle(outcome: Msg | Exception) -> None:
            outcomes.append(outcome)
            changes.notify()

        reply = f"{self._inbox}.{next(self._numbers)}"
        self._answers[reply] = settle
        try:
            with self.interruptions(subject, settle):
                await self.publish(subject, data, reply, headers)
                if not await changes.until(lambda: outcomes, seconds):
                    raise UnansweredError("timeout", f"No answer came on {subject} in {round(seconds * 1000)} ms.")
        finally:
            del self._answers[reply]
        if isinstance(answer := outcomes[0], Exception):
            raise answer
        if status_of(answer) == "503":
            raise UnansweredError("no_host", f"No host answers on {subject}.")
        return answer

    async def _request_bytes(self, subject: str, data: bytes) -> bytes:
        return (await self.request(subject, data)).data

    async def sign(self, subject: str, data: bytes, headers: Headers) -> Headers:
        """Adds the headers that prove who sent a request. A bus without authentication takes any user name."""
        can_prove = is_name(self.user) and self.nats.info.auth_required
        return await self._signer.sign(subject, data, headers) if can_prove else headers

    async def ask(
        self, subject: str, body: object, model: type[M], seconds: float = ASK_SECONDS, *, signed: bool = False
    ) -> M:
        """A request in JSON to a running host or gateway. One that causes an event should be `signed`."""
        data = body if isinstance(body, bytes) else encode_json(body)
        headers = await self.sign(subject, data, {}) if signed else None
        return unwrap(model, (await self.request(subject, data, headers, seconds)).data, f"answer on {subject}")

    @contextmanager
    def interruptions(self, subject: str, listener: Callable[[Exception], None]) -> Iterator[None]:
        """Tells the listener of anything that means that no answer will come to a request on `subject`."""

        def on_reconnect() -> None:
            listener(UnansweredError("bus_unavailable", "The connection to the bus was lost. Try again."))

        self._inbox_denied.raise_if_ended()
        self.on_reconnect.add(on_reconnect)
        removals = [
            self.closed.listen(listener),
            self._inbox_denied.listen(listener),
            self.on_denial(subject, listener),
        ]
        try:
            yield
        finally:
            self.on_reconnect.discard(on_reconnect)
            for remove in removals:
                remove()

    @asynccontextmanager
    async def listening(
        self, subject: str, on_message: Callable[[Msg], None], on_denial: Callable[[TorporError], None]
    ) -> AsyncIterator[None]:
        async def hear(message: Msg) -> None:
            on_message(message)

        self.closed.raise_if_ended()
        subscription = await self.nats.subscribe(subject, cb=hear, pending_bytes_limit=MAX_WAITING_BYTES)
        remove = self.on_denial(subject, on_denial)
        try:
            yield
        finally:
            remove()
            with suppress(errors.Error, OSError):
                await subscription.unsubscribe()

    def on_denial(self, subject: str, listener: Callable[[TorporError], None]) -> Callable[[], object]:
        """Returns the function that removes the listener."""
        key = object()
        self._denial_listeners[key] = (subject, listener)
        return lambda: self._denial_listeners.pop(key, None)

    def _hear_error(self, error: Exception) -> None:
        log.debug("The bus reports: %r", error)
        # nats-py gives the server's words in lower case, and so the subject too.
        found = DENIAL.search(str(error).lower())
        for subject, listener in list(self._denial_listeners.values()):
            if found and subject.lower() == found[2]:
                verb = "publish" if found[1] == "publish" else "subscribe"
                remedy = "Connect as a user that may, or grant it in the configuration of the bus."
                if subject.startswith(self._inbox):
                    remedy = "Set NATS_INBOX_PREFIX to the inbox that this user is granted."
                listener(TorporError("forbidden", f"The bus does not let this user {verb} to {subject}. {remedy}"))

    def _hear_reconnect(self) -> None:
        for listener in list(self.on_reconnect):
            listener()

    def _hear_close(self) -> None:
        self.closed.end(ClosedClientError())


def status_of(message: Msg) -> str | None:
    """The status of a message that the server itself sent, such as 503 if nobody listens."""
    return None if message.data or message.reply else (message.headers or {}).get("Status")


def too_large(size: int) -> TorporError:
    limit = f"the limit is {LIMITS.message_bytes} bytes with its headers"
    return TorporError("too_large", f"The body has {size} bytes, and {limit}. Send a reference instead.")
