"""JetStream's pull consumers."""

from collections.abc import Mapping
from dataclasses import dataclass

from nats.aio.msg import Msg
from pydantic import AwareDatetime

from torpor._bus.connection import UnansweredError, status_of
from torpor._bus.dial import CALL_SECONDS
from torpor._bus.jetstream import CONSUMER_NOT_FOUND, JetStreamError, api
from torpor._bus.stream import Message, Stream
from torpor._concurrency.tasks import Changes
from torpor._values.model import Model
from torpor._values.parsing import M, encode_json

NANOSECONDS = 1_000_000_000
# A pull finds no more messages, or expires.
NOTHING_MORE = ("404", "408")


class ConsumerConfig(Model):
    filter_subject: str = ""
    max_ack_pending: int = 0
    opt_start_seq: int = 1
    metadata: dict[str, str] | None = None


class Delivered(Model):
    consumer_seq: int


class ConsumerInfo(Model):
    created: AwareDatetime
    config: ConsumerConfig
    delivered: Delivered
    num_pending: int


@dataclass(frozen=True)
class Pulled(Message):
    ack_subject: str
    deliveries: int
    consumer_seq: int
    pending: int


@dataclass(frozen=True)
class Consumer:
    stream: Stream
    name: str

    async def create(self, subject: str, config: Mapping[str, object]) -> ConsumerInfo:
        whole = {**config, "name": self.name, "filter_subject": subject}
        body = {"stream_name": self.stream.name, "config": whole, "action": "create"}
        return await api(self.stream.bus, f"CONSUMER.CREATE.{self._path}.{subject}", body, ConsumerInfo)

    async def info(self) -> ConsumerInfo | None:
        return await self._unless_missing("INFO", ConsumerInfo)

    async def delete(self) -> bool:
        """Returns False if there was no such consumer."""
        return await self._unless_missing("DELETE", Model) is not None

    def delete_soon(self) -> None:
        """For a temporary consumer. If the bus is away, the server later drops it by itself."""
        self.stream.bus.post(f"$JS.API.CONSUMER.DELETE.{self._path}", b"", self.stream.bus.new_inbox())

    async def pull(self, count: int, seconds: float) -> list[Pulled]:
        """Up to `count` messages that are there now, or else the first that comes within `seconds`."""
        stored = await self._pull({"batch": count, "no_wait": True}, count, 0) if count > 1 else []
        return stored or await self._pull({"batch": 1, "expires": int(seconds * NANOSECONDS)}, 1, seconds)

    async def _pull(self, request: object, count: int, seconds: float) -> list[Pulled]:
        bus = self.stream.bus
        subject, inbox = f"$JS.API.CONSUMER.MSG.NEXT.{self._path}", bus.new_inbox()
        pulled: list[Pulled] = []
        endings: list[Exception | None] = []
        changes = Changes()

        def end(reason: Exception | None) -> None:
            endings.append(reason)
            changes.notify()

        def hear(message: Msg) -> None:
            if status := status_of(message):
                return end(None if status in NOTHING_MORE else broken(f"status {status}"))
            pulled.append(to_pulled(message))
            if len(pulled) == count:
                end(None)

        with bus.interruptions(subject, end):
            async with bus.listening(inbox, hear, end):
                await bus.publish(subject, encode_json(request), inbox)
                await changes.until(lambda: endings, seconds + CALL_SECONDS)
        failure = endings[0] if endings else broken("no answer")
        if failure and not pulled:
            raise failure
        return pulled

    async def _unless_missing(self, verb: str, model: type[M]) -> M | None:
        try:
            return await api(self.stream.bus, f"CONSUMER.{verb}.{self._path}", None, model)
        except JetStreamError as error:
            if error.fault.err_code == CONSUMER_NOT_FOUND:
                return None
            raise

    @property
    def _path(self) -> str:
        return f"{self.stream.name}.{self.name}"


def to_pulled(message: Msg) -> Pulled:
    # A later server puts its domain and account before these, and may add more after them.
    tokens = message.reply.split(".")
    deliveries, seq, consumer_seq, time_ns, pending = map(int, tokens[4:9] if len(tokens) == 9 else tokens[6:11])
    stored = (message.headers or {}, message.data, message.subject, seq, time_ns // 1000)
    return Pulled(*stored, message.reply, deliveries, consumer_seq, pending)


def broken(reason: str) -> UnansweredError:
    message = f"Reading from the bus broke off ({reason}). Check that nats-server is running."
    return UnansweredError("bus_unavailable", message)
