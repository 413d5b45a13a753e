"""mypy must accept this file. Each `type: ignore` marks a mistake that it must find."""

from collections.abc import Generator
from datetime import datetime, timedelta
from pathlib import Path

from typing_extensions import assert_type

import torpor
from torpor import models


def use_sync(client: torpor.Torpor) -> None:
    assert_type(client.create("a", ttl=timedelta(days=1), env={"A": 1}).created_at, datetime)
    assert_type(client.call("vm.lock", {"vm": "a", "holder": "me", "action": "take"}).ahead, int | None)
    assert_type(client.logs("a"), Generator[models.LogPiece, None, None])
    vm = client.vm("a")
    assert_type(vm.files.read(Path("a"), format="bytes"), bytes)
    assert_type(vm.commands.run("ls"), torpor.CommandResult)
    assert_type(vm.commands.run("ls", background=True), torpor.BackgroundCommand)
    assert_type(vm.fork().children[0].vm, torpor.VmHandle)
    assert_type(vm.race(count=2, run=lambda branch: branch.name, score="true"), torpor.RaceResult[str])
    client.subscribe("a", lambda said, _: said.text(), source="outbox")
    for event in client.events():
        if isinstance(event, models.VmRestoredEvent):
            assert_type(event.data.generation.counter, int)
    client.create("a", memory=1)  # type: ignore[call-arg]
    client.evict("a", wait=30)  # type: ignore[arg-type]
    client.judge("a")  # type: ignore[call-arg]
    client.call("vm.fly", {})  # type: ignore[call-overload]


async def use_async() -> None:
    async def work(branch: torpor.aio.Branch) -> int:
        return branch.index

    client = await torpor.aio.connect()
    judge = torpor.aio.model_judge(base_url="http://localhost/v1", model="m")
    async with client.vm("a").attempt() as vm:
        assert_type(await vm.files.read("a"), str)
        assert_type(
            await vm.race(count=2, run=work, score="true", judge=[torpor.loop_judge(), judge]), torpor.RaceResult[int]
        )
    client.get("a").state  # type: ignore[attr-defined]  # noqa: B018
