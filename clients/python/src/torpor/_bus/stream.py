"""Reads the messages that a stream stores. Each read goes to the stream's leader."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from pydantic import AwareDatetime, Base64Bytes

from torpor._bus.connection import Bus, Headers
from torpor._bus.jetstream import NO_MESSAGE, JetStreamError, api
from torpor._values.duration import to_microseconds
from torpor._values.model import Model


@dataclass(frozen=True)
class Content:
    headers: Headers
    data: bytes

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers.items() if key.lower() == name.lower()), None)


@dataclass(frozen=True)
class Message(Content):
    subject: str
    seq: int
    time_us: int
    """With `seq` this identifies a message, because a bus that lost its tail reuses sequences."""

    @property
    def key(self) -> str:
        return f"{self.seq}-{self.time_us}"


class StoredMessage(Model):
    subject: str
    seq: int
    time: AwareDatetime
    hdrs: Base64Bytes = b""
    data: Base64Bytes = b""


class MessageAnswer(Model):
    message: StoredMessage


class StreamState(Model):
    first_seq: int
    last_seq: int
    subjects: dict[str, int] | None = None


class StreamInfo(Model):
    created: AwareDatetime
    state: StreamState
    total: int = 0
    """How many subjects match the request's filter."""


@dataclass(frozen=True)
class Stream:
    """A `subject` that is read may have wildcards."""

    bus: Bus
    name: str

    async def at(self, key: str) -> Message | None:
        """The message with this `Message.key`. A later message that has only the same sequence does not count."""
        seq, time_us = map(int, key.split("-"))
        message = await self._get({"seq": seq}) if seq else None
        return message if message and message.time_us == time_us else None

    async def last(self, subject: str) -> Message | None:
        return await self._get({"last_by_subj": subject})

    async def next(self, subject: str, seq: int = 0) -> Message | None:
        """The first message on `subject` at or after `seq`."""
        return await self._get({"seq": max(seq, 1), "next_by_subj": subject})

    async def each(self, subject: str, seq: int = 0) -> AsyncGenerator[Message, None]:
        while message := await self.next(subject, seq):
            seq = message.seq + 1
            yield message

    async def info(self) -> StreamInfo:
        return await api(self.bus, f"STREAM.INFO.{self.name}", None, StreamInfo)

    async def names_under(self, prefix: str) -> list[str]:
        """The subjects under `prefix` that hold a message, sorted, and each without the prefix."""
        subjects: set[str] = set()
        while True:
            page = {"subjects_filter": f"{prefix}>", "offset": len(subjects)}
            info = await api(self.bus, f"STREAM.INFO.{self.name}", page, StreamInfo)
            fresh = (info.state.subjects or {}).keys() - subjects
            subjects |= fresh
            if not fresh or len(subjects) >= info.total:
                return sorted(subject.removeprefix(prefix) for subject in subjects)

    async def delete(self, seq: int) -> None:
        try:
            await api(self.bus, f"STREAM.MSG.DELETE.{self.name}", {"seq": seq, "no_erase": True}, Model)
        except JetStreamError:
            # A message that is gone already is reported as a failure, and in several ways.
            if await self._get({"seq": seq}):
                raise

    async def _get(self, request: object) -> Message | None:
        try:
            stored = (await api(self.bus, f"STREAM.MSG.GET.{self.name}", request, MessageAnswer)).message
        except JetStreamError as error:
            if error.fault.err_code == NO_MESSAGE:
                return None
            raise
        lines = [line.partition(":") for line in stored.hdrs.decode(errors="replace").split("\r\n")[1:] if line]
        headers = {name: value.strip() for name, _, value in lines}
        return Message(headers, stored.data, stored.subject, stored.seq, to_microseconds(stored.time))
