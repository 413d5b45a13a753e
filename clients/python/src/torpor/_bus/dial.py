"""Makes the first connection with nats-py, and explains a failure. Only this file uses that library's private names."""

import base64
import ssl
from collections.abc import Callable
from contextlib import suppress

from nats import errors
from nats.aio.client import Client

from torpor._bus.credentials import Access
from torpor._errors import TorporError
from torpor._values.model import Model
from torpor._values.parsing import parse

CALL_SECONDS = 5
RETRY_SECONDS = 0.25
# OpenSSL's numbers for a certificate that is not yet valid or has expired, and for one with another name or address.
OUT_OF_DATE, OTHER_NAME = (9, 10), (62, 64)


class ServerInfo(Model):
    server_name: str = ""
    cluster: str = ""
    jetstream: bool = False
    auth_required: bool = False
    tls_verify: bool = False


class NatsClient(Client):
    """Reads the files of its credentials again at each connection, so that a renewed one needs no restart."""

    def __init__(self, access: Access) -> None:
        super().__init__()
        self._access = access
        # Every file is read now, so that a bad one is not mistaken for an outage.
        self._nkey = access.read_nkey()
        self._tls = access.read_tls()

    @property
    def info(self) -> ServerInfo:
        return parse(ServerInfo, self._server_info, "greeting of the bus")

    @property
    def ssl_context(self) -> ssl.SSLContext:
        # A file may be in the middle of being replaced, and its earlier content may still be valid.
        with suppress(TorporError):
            self._tls = self._access.read_tls()
        return self._tls or super().ssl_context

    def _connect_command(self) -> bytes:
        with suppress(TorporError):
            self._nkey = self._access.read_nkey()
        if nkey := self._nkey:
            self._auth_configured = True
            self._public_nkey = nkey.public_key()
            self._signature_cb = lambda nonce: base64.b64encode(nkey.sign(nonce))
            self._user_jwt_cb = (lambda: nkey.jwt or b"") if nkey.jwt else None
        return super()._connect_command()

    async def dial(
        self,
        servers: list[str],
        on_error: Callable[[Exception], None],
        on_reconnect: Callable[[], None],
        on_close: Callable[[], None],
    ) -> None:
        """Tries each server once. After that first connection, it reconnects for as long as it takes."""
        failures: list[Exception] = []
        has_connected = False

        async def hear_error(error: Exception) -> None:
            if has_connected:
                return on_error(error)
            failures.append(error)
            if len(failures) == len(servers):
                # nats-py would try for ever. It does not catch what this callback raises.
                raise self._explain(servers, failures) from error

        async def hear_reconnect() -> None:
            on_reconnect()

        async def hear_close() -> None:
            on_close()

        await self.connect(
            [f"nats://{server}" for server in servers],
            name="torpor client",
            user=self._access.user,
            password=self._access.password,
            token=self._access.token,
            tls=self._tls,
            error_cb=hear_error,
            reconnected_cb=hear_reconnect,
            closed_cb=hear_close,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RETRY_SECONDS,  # type: ignore[arg-type]  # It takes fractions too.
            ping_interval=CALL_SECONDS,
            connect_timeout=CALL_SECONDS,
            # With these two a publish never waits, where nats-py would swallow a cancellation, and nothing is kept
            # for after an outage. Each sender has a bound of its own.
            pending_size=0,
            flusher_queue_size=0,
        )
        has_connected = True
        if not self.is_connected:
            raise self._explain(servers, [errors.UnexpectedEOF()])
        if not self.info.jetstream:
            message = f'The bus at {", ".join(servers)} has no JetStream. Start nats-server with "-js -sd FOLDER".'
            raise TorporError("unsupported", message)

    def _explain(self, servers: list[str], failures: list[Exception]) -> TorporError:
        error = next((each for each in failures if self._remedy_for(each)), failures[-1])
        remedy = self._remedy_for(error) or 'Start it with "torpor up", or check NATS_URL.'
        reason = error.verify_message if isinstance(error, ssl.SSLCertVerificationError) else str(error)
        reason = "connection refused" if isinstance(error, ConnectionRefusedError) else reason or "no answer"
        return TorporError("bus_unavailable", f"Cannot connect to the bus at {', '.join(servers)} ({reason}). {remedy}")

    def _remedy_for(self, error: Exception) -> str | None:
        text = str(error).lower()
        if "authentication expired" in text:
            return "Renew the credentials in NATS_CREDS."
        if "authorization" in text:
            return "Check the credentials in NATS_URL, NATS_CREDS, NATS_NKEY, or NATS_USER and NATS_PASSWORD."
        if isinstance(error, errors.SecureConnWantedError):
            return "Turn TLS on in the bus, or use nats:// and unset NATS_CA, NATS_CERT and NATS_KEY."
        if isinstance(error, ssl.SSLCertVerificationError):
            if error.verify_code in OTHER_NAME:
                return "Use a name in NATS_URL that the bus's certificate has."
            if error.verify_code in OUT_OF_DATE:
                return "Renew the bus's certificate, or correct this machine's clock."
            return "Set NATS_CA to the authority that signed the bus's certificate."
        # In TLS 1.3 a server refuses a client's certificate after the handshake, and its alert can be lost.
        was_dropped = isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError | errors.UnexpectedEOF)
        if was_dropped and self.info.tls_verify:
            return "Set NATS_CERT and NATS_KEY to a client certificate that the bus trusts."
        return None
