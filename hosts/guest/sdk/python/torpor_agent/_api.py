"""The supervisor's HTTP interface, on a plain socket. http.client would be the largest part of a wake."""

import contextlib
import datetime
import json
import os
import socket
import urllib.parse
from typing import Any, Dict, Optional, Tuple, Union

_FOLDER = os.environ.get("TORPOR_RUN", "/run/torpor")

Duration = Union[str, datetime.timedelta, None]


class AgentError(Exception):
    """`code` is "effect_unknown" for an effect that cannot be reconciled, or else the supervisor's error code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.retry = code not in ("effect_unknown", "too_large")


class Cancelled(BaseException):
    """Raised in the handler when its message is cancelled or has timed out. `except Exception` lets it pass."""


class Connection:
    """Reads only what the supervisor writes: a head, and then a body of known length or a stream of lines."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        # The program's default time-out must not end a wait.
        self.socket.settimeout(None)
        self.reader = self.socket.makefile("rb")
        # The latest response was the connection's last.
        self.is_last = False
        try:
            self.socket.connect(os.path.join(_FOLDER, "api.sock"))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def read_response(self) -> Tuple[Dict[str, str], bytes]:
        """Returns the headers, with their names in lower case, and the body. An error status raises."""
        status = self.reader.readline()[9:12]
        headers: Dict[str, str] = {}
        for line in iter(self.reader.readline, b"\r\n"):
            if not line:
                raise ConnectionResetError("The agent's socket was closed.")
            name, _, value = line[:-2].decode(errors="replace").partition(": ")
            headers[name.lower()] = value
        size = int(headers.get("content-length", 0))
        body = self.reader.read(size)
        if len(body) < size:
            raise ConnectionResetError("The agent's socket was closed.")
        self.is_last = headers.get("connection") == "close"
        if status < b"300":
            return headers, body
        refusal = json.loads(body)
        if refusal["code"] == "cancelled":
            raise Cancelled(refusal["message"])
        raise AgentError(refusal["code"], refusal["message"])


def request_of(
    method: str,
    route: str,
    argument: Optional[str] = None,
    body: Any = None,
    message_id: Optional[str] = None,
    version: str = "1.1",
    **query: Any,
) -> bytes:
    headers = f"Torpor-Id: {message_id}\r\n" if message_id else ""
    if isinstance(body, str):
        body = body.encode(errors="replace")
        headers += "Content-Type: text/plain; charset=utf-8\r\n"
    elif body is None or isinstance(body, (bytes, bytearray, memoryview)):
        body = bytes(body or b"")
    else:
        body = json.dumps(body, allow_nan=False).encode()
        headers += "Content-Type: application/json\r\n"
    path = route if argument is None else f"{route}/{urllib.parse.quote(argument, safe='')}"
    if query:
        path += "?" + urllib.parse.urlencode({name: as_text(text) for name, text in query.items() if text is not None})
    return f"{method} /{path} HTTP/{version}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def as_text(value: Any) -> Any:
    return f"{value.total_seconds():.6f}s" if isinstance(value, datetime.timedelta) else value


def call(*args: Any, **options: Any) -> bytes:
    request = request_of(*args, **options)
    with contextlib.closing(Connection()) as connection:
        connection.socket.sendall(request)
        return connection.read_response()[1]


def _read(*path: str) -> str:
    with open(os.path.join(_FOLDER, *path), encoding="utf-8", newline="") as file:
        return file.read()


def generation() -> str:
    """Returns the token of this run of the VM. It changes at every restore."""
    return _read("generation")


def secret(name: str) -> str:
    """Returns a secret's current value. Call this each time that you need the value, as it can change."""
    try:
        return _read("secrets", urllib.parse.quote(name, safe=""))
    except FileNotFoundError:
        remedy = "A template that is being built has none, so read it in a handler or a resume hook."
        raise AgentError("not_found", f'This VM has no secret named {name}. Add it to "secrets". {remedy}') from None
