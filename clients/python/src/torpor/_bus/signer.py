"""Signs requests, so that their events name this connection's user. "Senders" in docs/protocol.md has the format."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Awaitable, Callable, Mapping

from nacl.signing import SigningKey

from torpor._errors import TorporError
from torpor._values.model import Model
from torpor._values.names import to_utf8
from torpor._values.parsing import encode_json, parse_json

SENDER, SIGNATURE = "Torpor-Sender", "Torpor-Signature"
# The bus keeps only each user's latest keys, so a long connection stores a new one this often.
KEY_SECONDS = 3600
# A key that the bus has refused is offered again this often, so that new roles take effect without a restart.
REFUSED_SECONDS = 60


class Receipt(Model):
    seq: int = 0


class Signer:
    def __init__(self, user: str, request: Callable[[str, bytes], Awaitable[bytes]]) -> None:
        self._user = user
        self._request = request
        self._storing = asyncio.Lock()
        self._key: tuple[int, SigningKey] | None = None
        self._until = 0.0

    def forget_key(self) -> None:
        """The bus may have lost the key, or have other permissions."""
        self._until = 0

    async def sign(self, subject: str, data: bytes, given: Mapping[str, str]) -> dict[str, str]:
        """Returns the headers to send. If the bus does not store the key, the user is named but not proven."""
        headers = {**given, SENDER: f"user {self._user}"}
        async with self._storing:
            if time.time() > self._until:
                await self._store_key()
        if not self._key:
            return headers
        seq, key = self._key
        time_ms = int(time.time() * 1000)
        signature = key.sign(signed_text(subject, data, headers, time_ms)).signature
        return {**headers, SIGNATURE: f"{seq} {base64url(bytes(key.verify_key))} {time_ms} {base64url(signature)}"}

    async def _store_key(self) -> None:
        key = SigningKey.generate()
        record = encode_json({"format": 1, "key": base64url(bytes(key.verify_key))})
        self._key = None
        try:
            receipt = parse_json(Receipt, await self._request(f"torpor.signer.user.{self._user}", record), "receipt")
        except TorporError as error:
            # After any other failure, the next try of the request offers a key again.
            if error.code == "forbidden":
                self._until = time.time() + REFUSED_SECONDS
            return
        if receipt.seq:
            self._key, self._until = (receipt.seq, key), time.time() + KEY_SECONDS


def signed_text(subject: str, data: bytes, headers: Mapping[str, str], time_ms: int) -> bytes:
    lines = [f"{name.lower()}:{value.strip()}" for name, value in headers.items() if name.lower().startswith("torpor-")]
    lines.sort(key=lambda line: line.encode("utf-16-be"))
    return to_utf8("\n".join([str(time_ms), subject.removeprefix("urgent."), hashlib.sha256(data).hexdigest(), *lines]))


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
