"""Each list: its subject, its pages, and how it is read from the bus itself."""

from functools import partial

from torpor import models
from torpor._bus import status as stored
from torpor._bus.connection import Bus
from torpor._bus.status import Items
from torpor._calls.status import ask_host, each_item


def vms(bus: Bus) -> Items[models.Vm]:
    response, read_bus = models.StatusVmListResponse, partial(stored.vms, bus)
    return each_item(bus, "status.vm.list", {}, response, lambda page: (page.vms, page.next), "", read_bus)


def hosts(bus: Bus) -> Items[models.Host]:
    response, read_bus = models.StatusHostListResponse, partial(stored.hosts, bus)
    return each_item(bus, "status.host.list", {}, response, lambda page: (page.hosts, page.next), "", read_bus)


def snapshots(bus: Bus) -> Items[models.Snapshot]:
    response, read_bus = models.StatusSnapshotListResponse, partial(stored.snapshots, bus)
    return each_item(bus, "status.snapshot.list", {}, response, lambda page: (page.snapshots, page.next), "", read_bus)


def templates(bus: Bus) -> Items[models.Template]:
    response, read_bus = models.StatusTemplateListResponse, partial(stored.templates, bus)
    return each_item(bus, "status.template.list", {}, response, lambda page: (page.templates, page.next), "", read_bus)


def forks(bus: Bus, vm: str, scope: str) -> Items[models.Fork]:
    response, read_bus = models.StatusForkListResponse, partial(stored.forks, bus, vm, scope)
    return each_item(
        bus, "status.fork.list", {"vm": vm, "scope": scope}, response, lambda page: (page.forks, page.next), 0, read_bus
    )


def effects(bus: Bus, vm: str, scope: str) -> Items[models.Effect]:
    response, read_bus = models.StatusEffectListResponse, partial(stored.effects, bus, vm, scope)
    return each_item(
        bus,
        "status.effect.list",
        {"vm": vm, "scope": scope},
        response,
        lambda page: (page.effects, page.next),
        0,
        read_bus,
    )


def letters(bus: Bus, vm: str | None) -> Items[models.Letter]:
    response, read_bus = models.StatusLetterListResponse, partial(stored.letters, bus, vm)
    return each_item(
        bus, "status.letter.list", {"vm": vm}, response, lambda page: (page.letters, page.next), 0, read_bus
    )


async def timers(bus: Bus, vm: str) -> list[models.Timer]:
    answer = await ask_host(bus, "status.timer.list", {"vm": vm}, models.StatusTimerListResponse)
    return answer.timers if answer else await stored.timers(bus, vm)
