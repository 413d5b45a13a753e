"""The records that hosts keep on the bus, as far as a client reads them, and the views that are made of them."""

from collections.abc import Mapping

from pydantic import ConfigDict

from torpor._bus.connection import Bus
from torpor._bus.jetstream import api
from torpor._bus.stream import Stream
from torpor._errors import TorporError
from torpor._values.duration import from_microseconds
from torpor._values.model import Model
from torpor._values.names import parse_name
from torpor._values.parsing import M, parse, parse_stored
from torpor.models import Generation, Link, Parent, Snapshot, Timer, Vm

# The number of the last migration, as in src/bus/streams/version.ts.
BUS_VERSION = 2


class Record(Model):
    """Keeps the fields that it does not declare. A view takes those that it has under the same name."""

    model_config = ConfigDict(extra="allow")

    def fields(self) -> Mapping[str, object]:
        return self.model_dump(by_alias=True, exclude_unset=True)


class Options(Record):
    env: dict[str, str]
    secrets: list[str] | None = None


class Configured(Record):
    options: Options
    former_secrets: list[str] | None = None

    def held_secrets(self) -> list[str]:
        return list(dict.fromkeys([*(self.options.secrets or []), *(self.former_secrets or [])]))


class Pointer(Model):
    digest: str


class Posted(Model):
    vm: str


class Parked(Model):
    keys: list[str]
    answers: list[list[Posted]] | None = None


class AsideWait(Model):
    key: str
    until_ms: float | None


class Aside(Model):
    id: str
    wait: AsideWait | None = None

    def view(self) -> dict[str, object] | None:
        if not self.wait:
            return None
        until = {} if self.wait.until_ms is None else {"until": from_microseconds(int(self.wait.until_ms) * 1000)}
        return {"id": self.id, "key": self.wait.key, **until}


class VmData(Configured):
    uid: str
    state: str
    family: str | None = None
    generation: Generation | None
    guest_protocol: int = 1
    local: Pointer
    stored: Pointer
    parked: Parked | None = None
    asides: list[Aside] | None = None
    delete_at_ms: float | None = None
    links: list[Link] | None = None


class Position(Model):
    seq: int
    time_us: float


class VmRecord(Model):
    name: str
    owner: str | None
    answered: Position
    vm: VmData | None

    def view(self) -> Vm | None:
        """The same as `viewOf` in schemas/records/vm.ts."""
        if not (vm := self.vm):
            return None
        set_aside = [each for aside in vm.asides or [] if (each := aside.view())]
        view: dict[str, object] = {
            **{"earlier": [], "kept": [], "losses": [], "unplaced": None, "nextTemplate": None, "upgradeError": None},
            **vm.fields(),
            **vm.options.fields(),
            "name": self.name,
            "host": None if vm.state == "deleted" else self.owner,
            "snapshots": {"local": vm.local.digest, "stored": vm.stored.digest},
            "envNames": list(vm.options.env),
            "heldSecrets": vm.held_secrets(),
            "waitingFor": [*(vm.parked.keys if vm.parked else []), *(aside["key"] for aside in set_aside)],
        }
        if vm.state == "deleted":
            view.pop("links", None)
        if set_aside:
            view["setAside"] = set_aside
        if vm.parked and vm.parked.answers:
            view["waitingOn"] = list(dict.fromkeys(posted.vm for posts in vm.parked.answers for posted in posts))
        if vm.delete_at_ms is not None:
            view["deleteAt"] = from_microseconds(int(vm.delete_at_ms) * 1000)
        if vm.generation and vm.guest_protocol == 1:
            view["hasOlderGuest"] = True
        return parse(Vm, view, f"record of {self.name}")


class SnapshotRecord(Configured):
    storing_on: str | None = None
    deleted_by: object

    def view(self) -> Snapshot | None:
        storing = {} if self.storing_on is None else {"isStoring": True}
        view = {**self.fields(), **storing, "heldSecrets": self.held_secrets()}
        return None if self.deleted_by else parse(Snapshot, view, "record of a snapshot")


class TemplateEntry(Record):
    deleted_by: object = None


class TemplateRecord(Model):
    versions: list[TemplateEntry]


class TimersRecord(Model):
    uid: str
    timers: list[Timer]


class ForkRecord(Model):
    name: str
    uid: str
    parent: Parent


class LogRecord(Model):
    text: str


class VersionRecord(Model):
    version: int
    migrator: object = None


class StreamNames(Model):
    streams: list[str] | None


class Table:
    """Named records, one on each subject."""

    def __init__(self, bus: Bus, name: str) -> None:
        is_bucket = name not in ("hosts", "fleet")
        self._stream = Stream(bus, f"KV_torpor_{name}" if is_bucket else f"TORPOR_{name.upper()}")
        self._prefix = f"$KV.torpor_{name}." if is_bucket else f"torpor.{name.removesuffix('s')}."

    async def get(self, name: str, model: type[M]) -> M | None:
        message = await self._stream.last(self._prefix + parse_name(name, "name"))
        return parse_stored(model, message.data, f"record of {name}") if message else None

    async def names(self, after: str = "") -> list[str]:
        return [name for name in await self._stream.names_under(self._prefix) if name > after]


async def require_bus_version(bus: Bus) -> None:
    """Raises `incompatible` if the bus is behind or ahead of this release. Call it before reading records."""

    async def is_stored(subject: str) -> bool:
        return bool((await api(bus, "STREAM.NAMES", {"subject": subject}, StreamNames)).streams)

    # Version 1 had no record. Its stream is looked for first, or a host could set up a new bus between the two reads.
    is_set_up = await is_stored("vm.create")
    has_table = await is_stored("torpor.fleet.version")
    record = await Table(bus, "fleet").get("version", VersionRecord) if has_table else None
    version, is_migrating = (record.version, bool(record.migrator)) if record else (1, False)
    if (version == BUS_VERSION and not is_migrating) or not (record or is_set_up):
        return
    state, remedy = f"is at version {version}", "Upgrade Torpor here."
    if version == BUS_VERSION:
        state = "is being migrated by a later release"
    elif version < BUS_VERSION and is_migrating:
        remedy = 'A migration has begun. If it was interrupted, run "torpor migrate" again.'
    elif version < BUS_VERSION:
        remedy = 'Stop the hosts of the earlier release, and run "torpor migrate".'
    needed = f"this release of Torpor needs version {BUS_VERSION}"
    raise TorporError("incompatible", f"The bus {state}, and {needed}. {remedy}")
