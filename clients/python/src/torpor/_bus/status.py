"""Status as it is read from the bus itself, when no host answers. src/bus/status.ts gives the same answers."""

from collections.abc import AsyncGenerator, Callable

from torpor._bus.connection import Bus
from torpor._bus.letters import each_letter
from torpor._bus.records import (
    ForkRecord,
    LogRecord,
    SnapshotRecord,
    Table,
    TemplateRecord,
    TimersRecord,
    VmData,
    VmRecord,
)
from torpor._bus.stream import Stream
from torpor._concurrency.tasks import T, all_of
from torpor._errors import TorporError
from torpor._values.duration import from_microseconds
from torpor._values.names import token
from torpor._values.parsing import M, parse, parse_stored
from torpor.models import Effect, Fork, Host, Letter, LogPiece, Snapshot, Template, Timer, Vm

READS_AT_ONCE = 25
Items = AsyncGenerator[T, None]


async def get_vm(bus: Bus, name: str) -> Vm:
    record = await Table(bus, "vms").get(name, VmRecord)
    if not (view := record.view() if record else None):
        raise unknown_vm(name)
    return view


async def vm_page(bus: Bus, after: str, limit: int) -> tuple[list[Vm], str | None]:
    """The limit counts deleted VMs too, so a short or empty page can have a `next`."""
    names = await Table(bus, "vms").names(after)
    page = [vm async for vm in views(Table(bus, "vms"), VmRecord, live_view, names[:limit])]
    return page, names[limit - 1] if len(names) > limit else None


def vms(bus: Bus, after: str) -> Items[Vm]:
    return views_after(Table(bus, "vms"), VmRecord, live_view, after)


def snapshots(bus: Bus, after: str) -> Items[Snapshot]:
    return views_after(Table(bus, "snapshots"), SnapshotRecord, SnapshotRecord.view, after)


def hosts(bus: Bus, after: str) -> Items[Host]:
    return views_after(Table(bus, "hosts"), Host, lambda host: host, after)


async def templates(bus: Bus, after: str) -> Items[Template]:
    """A host's page can end among one template's versions. `after` then names the last, such as `bot@8`."""
    after_name, _, after_version = after.partition("@")
    table = Table(bus, "templates")
    for name in ([after_name] if after_version else []) + await table.names(after_name):
        record = await table.get(name, TemplateRecord)
        for entry in record.versions if record else []:
            template = parse(Template, {**entry.fields(), "name": name}, f"record of {name}")
            if not entry.deleted_by and (name != after_name or template.version > int(after_version)):
                yield template


async def logs(bus: Bus, vm: str, after: int) -> Items[LogPiece]:
    subject = f"torpor.log.{token((await require_vm(bus, vm)).uid)}"
    async for message in Stream(bus, "TORPOR_LOGS").each(subject, after + 1):
        text = parse_stored(LogRecord, message.data, "log").text
        yield LogPiece(seq=message.seq, time=from_microseconds(message.time_us // 1000 * 1000), text=text)


async def forks(bus: Bus, vm: str, scope: str, after: int) -> Items[Fork]:
    """A deleted fork is listed only if it has children."""
    own = await require_vm(bus, vm)
    stream, prefix = Stream(bus, "TORPOR_FORKS"), f"torpor.fork.{token(own.family or own.uid)}"
    async for message in stream.each(f"{prefix}.{token(own.uid if scope == 'children' else None)}.*", after + 1):
        entry = parse_stored(ForkRecord, message.data, "entry of a fork")
        record = await Table(bus, "vms").get(entry.name, VmRecord)
        state = record.vm.state if record and record.vm and record.vm.uid == entry.uid else "deleted"
        if state != "deleted" or await stream.next(f"{prefix}.{token(entry.uid)}.*"):
            yield parse(Fork, {**dict(entry), "state": state}, "entry of a fork")


async def timers(bus: Bus, vm: str) -> list[Timer]:
    uid = (await require_vm(bus, vm)).uid
    record = await Table(bus, "timers").get(vm, TimersRecord)
    return record.timers if record and record.uid == uid else []


async def effects(bus: Bus, vm: str, scope: str, after: int) -> Items[Effect]:
    own = await require_vm(bus, vm)
    owner = own.uid if scope == "vm" else own.family or own.uid
    async for message in Stream(bus, "TORPOR_EFFECTS").each(f"torpor.effect.{scope}.{token(owner)}.*", after + 1):
        yield parse_stored(Effect, message.data, "record of an effect")


async def letters(bus: Bus, vm: str | None, after: int) -> Items[Letter]:
    async for key, letter in each_letter(bus, vm, after):
        sent_at = from_microseconds(int(key.partition("-")[2]) // 1000 * 1000)
        yield parse(Letter, {**dict(letter), "letter": key, "sentAt": sent_at}, "dead letter")


async def views_after(table: Table, model: type[M], view: Callable[[M], T | None], after: str) -> Items[T]:
    async for item in views(table, model, view, await table.names(after)):
        yield item


async def views(table: Table, model: type[M], view: Callable[[M], T | None], names: list[str]) -> Items[T]:
    for start in range(0, len(names), READS_AT_ONCE):
        for record in await all_of(*(table.get(name, model) for name in names[start : start + READS_AT_ONCE])):
            if record and (item := view(record)):
                yield item


def live_view(record: VmRecord) -> Vm | None:
    return None if record.vm and record.vm.state == "deleted" else record.view()


async def require_vm(bus: Bus, name: str) -> VmData:
    record = await Table(bus, "vms").get(name, VmRecord)
    if not record or not record.vm:
        raise unknown_vm(name)
    return record.vm


def unknown_vm(name: str) -> TorporError:
    return TorporError("not_found", f"There is no VM named {name}. Create it first, or check the name.")
