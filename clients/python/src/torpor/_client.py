"""The async client. Each method hands its work to _calls/. tools/facade.py makes the sync client from this class."""

import builtins
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, overload

from typing_extensions import Self, Unpack

from torpor import models
from torpor._bus.connection import Bus
from torpor._bus.credentials import LocalPath
from torpor._calls.commands import call, check, prepare
from torpor._calls.context import VmContext
from torpor._calls.control import Control
from torpor._calls.hosts import order_host
from torpor._calls.live_exec import ExecResult, LiveExec
from torpor._calls.messages import Chunk, MessageOptions, Reply, prepare_message, send, to_reply
from torpor._calls.outbound_letters import OutboundLetters
from torpor._calls.request import Request
from torpor._calls.submit import submit_and_wait, submit_only
from torpor._calls.subscriptions import Delivery, Said, Source, SubscribeOptions, Subscription, consumer_of, subscribe
from torpor._calls.views import Restored, Signalled, flattened
from torpor._calls.webhooks import Webhooks
from torpor._client_status import StatusMethods
from torpor._concurrency.streams import Input, Sink, SinkWriter
from torpor._concurrency.tasks import MaybeAwaitable, alongside, tell
from torpor._errors import invalid
from torpor._generated.typed_call import TypedCall
from torpor._handle import VmHandle
from torpor._templates.build import build_template
from torpor._tunnel.pool import MAX_PRINCIPAL_CHARACTERS, TunnelPool
from torpor._values.duration import Duration, Moment, duration_text, to_time
from torpor._values.names import parse_name, to_request_id
from torpor._values.parsing import M
from torpor._workbench.commands import CommandLine
from torpor.options import (
    CreateOptions,
    EvictOptions,
    ExecOptions,
    JudgeOptions,
    RequestOptions,
    RestoreOptions,
    RunOptions,
    SettleOptions,
    SnapshotOptions,
    UpdateOptions,
)


class Torpor(StatusMethods, TypedCall):
    """A connection to Torpor's bus, from `connect`. A method raises `TorporError` if Torpor refuses or fails it."""

    outbound_letters: OutboundLetters
    webhooks: Webhooks

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._tunnels = TunnelPool(bus)
        self.outbound_letters = OutboundLetters(bus)
        self.webhooks = Webhooks(bus)

    def vm(self, name: str, *, principal: str | None = None) -> VmHandle:
        """A handle for a VM's commands, files and branches. `principal` is a label for its tunnel's events."""
        if principal is not None and not 1 <= len(principal) <= MAX_PRINCIPAL_CHARACTERS:
            raise invalid("principal", f"use 1 to {MAX_PRINCIPAL_CHARACTERS} characters")
        return VmHandle(VmContext(self._bus, self._tunnels, parse_name(name), principal))

    async def create(self, vm: str, **options: Unpack[CreateOptions]) -> models.Vm:
        """Starts a VM from a template, or forks it from a snapshot. Repeating the same request succeeds."""
        return (await self._command("vm.create", models.VmCreateResult, options, vm=vm)).vm

    async def update(self, vm: str, **options: Unpack[UpdateOptions]) -> models.Vm:
        """Changes options without waking or rebooting the VM. `memory_mib` can only grow."""
        return (await self._command("vm.update", models.VmUpdateResult, options, vm=vm)).vm

    async def evict(self, vm: str, **options: Unpack[EvictOptions]) -> models.Vm:
        """Hibernates the VM once its agent has no work in progress, or with `force` at once."""
        return (await self._command("vm.evict", models.VmEvictResult, options, vm=vm)).vm

    async def restore(self, vm: str, *, at: Moment | None = None, **options: Unpack[RestoreOptions]) -> Restored:
        """Wakes the VM, or rolls it back to `snapshot` or to the time `at`. `boot` starts it from its disk alone."""
        time = None if at is None else to_time(at, "at")
        return flattened(Restored, await self._command("vm.restore", models.VmRestoreResult, options, vm=vm, at=time))

    async def delete(self, vm: str, **request: Unpack[RequestOptions]) -> models.Vm:
        """Deletes the VM, and dead-letters its unanswered messages. Its named snapshots stay."""
        return (await self._command("vm.delete", models.VmDeleteResult, request, vm=vm)).vm

    async def snapshot(
        self, vm: str, *, name: str | None = None, **options: Unpack[SnapshotOptions]
    ) -> models.Snapshot:
        """Takes a snapshot of the VM, which keeps running or stays asleep. Without a `name`, one is made up."""
        return (await self._command("snapshot.take", models.SnapshotTakeResult, options, vm=vm, snapshot=name)).snapshot

    async def delete_snapshot(self, name: str, **request: Unpack[RequestOptions]) -> models.Snapshot:
        """Deletes a named snapshot. VMs that were forked from it are not affected."""
        return (await self._command("snapshot.delete", models.SnapshotDeleteResult, request, snapshot=name)).snapshot

    async def send(
        self,
        vm: str,
        message: object,
        *,
        on_chunk: Callable[[Chunk], MaybeAwaitable[object]] | None = None,
        **options: Unpack[MessageOptions],
    ) -> Reply:
        """Wakes the VM if need be, and waits for its agent's answer. Anything but text or bytes is sent as JSON."""
        return await send(self._bus, vm, message, on_chunk, options)

    async def post(self, vm: str, message: object, **options: Unpack[MessageOptions]) -> str:
        """Queues a message, and returns its id once the bus has stored it. `wait` limits that, by default to 30 s."""
        return await submit_only(*prepare_message(self._bus, "post", vm, message, options))

    async def reply(self, vm: str, id: str, *, wait: Duration | None = None) -> Reply:
        """Waits for the answer to a message that was sent earlier."""
        content = await submit_and_wait(self._bus, "reply", parse_name(vm), None, Request(id, wait))
        return to_reply(to_request_id(id), content)

    async def cancel(self, vm: str, *, message: str | None = None, **request: Unpack[RequestOptions]) -> str | None:
        """Cancels the message in progress, or the one whose id is `message`. Returns its id, if there was one."""
        body = {"vm": vm, "id": None if message is None else to_request_id(message)}
        return (await call(self._bus, "vm.cancel", body, models.VmCancelResult, Request.of("cancel", request))).message

    async def signal(self, vm: str, key: str, data: object = None, **request: Unpack[RequestOptions]) -> Signalled:
        """Ends the agent's `wait` on that key. If the agent is not waiting, the signal is stored for its next wait."""
        result = await self._command("vm.signal", models.VmSignalResult, request, vm=vm, key=key, data=data)
        return flattened(Signalled, result)

    async def post_signal(self, vm: str, key: str, data: object = None, **request: Unpack[RequestOptions]) -> str:
        """Queues a signal and returns its id without waiting."""
        submit = prepare(self._bus, "vm.signal", check("vm.signal", {"vm": vm, "key": key, "data": data}))
        return await submit_only(submit, Request.of("post_signal", request))

    async def exec(self, vm: str, command: CommandLine, **options: Unpack[ExecOptions]) -> ExecResult:
        """Runs a command in the VM, at most once. An exit code other than 0 is a result, not an error."""
        return await self._command("vm.exec", ExecResult, options, vm=vm, command=command)

    async def exec_live(
        self,
        vm: str,
        command: CommandLine,
        *,
        stdin: Input = b"",
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        on_control: Callable[[Control], MaybeAwaitable[object]] | None = None,
        **options: Unpack[RunOptions],
    ) -> ExecResult:
        """Like `exec`, but streams input and output of any size, by default to this program's own output.

        An interruption kills the command. `on_control` gets the means to signal it or resize its terminal.
        """
        live = LiveExec(self._bus, vm, *Request.split(options, vm=vm, command=command))
        writers = {"stdout": SinkWriter(stdout or sys.stdout), "stderr": SinkWriter(stderr or sys.stderr)}
        with alongside(tell(on_control, Control(live.control))):
            result = await live.run(stdin, lambda stream, data, _: writers[stream].write(data))
        for writer in writers.values():
            await writer.write(b"")
        return result

    async def judge(self, vm: str, **options: Unpack[JudgeOptions]) -> models.Vm:
        """Records a verdict on a fork as a `branch.judged` event, without waking it."""
        return (await self._command("vm.judge", models.VmJudgeResult, options, vm=vm)).vm

    async def settle_effect(self, vm: str, key: str, **options: Unpack[SettleOptions]) -> models.Effect:
        """Records whether an effect in the state `unknown` happened, without waking the VM."""
        settled = await self._command("effect.settle", models.EffectSettleResult, options, vm=vm, key=key)
        return models.Effect.model_validate({**dict(settled.effect), "result": options.get("result")})

    async def resend_letter(self, vm: str, letter: str, **request: Unpack[RequestOptions]) -> str:
        """Puts a dead letter's message back in the inbox. Returns its new id, which you can pass to `reply`."""
        return (await self._command("letter.resend", models.LetterResendResult, request, vm=vm, letter=letter)).message

    async def delete_letter(self, vm: str, letter: str, **request: Unpack[RequestOptions]) -> None:
        await self._command("letter.delete", models.LetterDeleteResult, request, vm=vm, letter=letter)

    async def build_template(
        self, path: LocalPath, *, on_progress: Callable[[models.BuildNews], MaybeAwaitable[object]] | None = None
    ) -> models.Template:
        """Has a host build the template that a file describes. If the build fails, the last version stays in place."""
        return await build_template(self._bus, Path(path), on_progress)

    async def delete_template(self, template: str, **request: Unpack[RequestOptions]) -> builtins.list[int]:
        """Deletes one version, such as `bot@8`, or all of `bot`, and returns their numbers. Their VMs keep working."""
        return (
            await self._command("template.delete", models.TemplateDeleteResult, request, template=template)
        ).versions

    async def drain_host(self, id: str, *, grace: Duration = "5m", wait: Duration = "15m") -> models.Host:
        """Moves a host's VMs to other hosts, after at most `grace`. It takes no VM until it is resumed or restarted."""
        return await order_host(self._bus, id, {"op": "drain", "grace": duration_text(grace)}, wait)

    async def resume_host(self, id: str, *, wait: Duration = "15m") -> models.Host:
        """Lets a drained host take VMs again."""
        return await order_host(self._bus, id, {"op": "resume"}, wait)

    @overload
    async def subscribe(
        self,
        name: str,
        handler: Callable[[models.TorporEvent, Delivery], MaybeAwaitable[object]],
        *,
        source: Literal["events"] = "events",
        on_error: Callable[[Exception, Delivery], MaybeAwaitable[object]] | None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription: ...

    @overload
    async def subscribe(
        self,
        name: str,
        handler: Callable[[Said, Delivery], MaybeAwaitable[object]],
        *,
        source: Literal["replies", "outbox"],
        on_error: Callable[[Exception, Delivery], MaybeAwaitable[object]] | None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription: ...

    async def subscribe(
        self,
        name: str,
        handler: Callable[[Any, Delivery], MaybeAwaitable[object]],
        *,
        source: Source = "events",
        on_error: Callable[[Exception, Delivery], MaybeAwaitable[object]] | None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription:
        """Calls `handler` at least once for each event, reply or outbox message, and again later if it raises.

        The bus keeps the position under `name`, so the next subscriber of that name goes on where this one stopped.
        `on_error` gets what the handler raises. The default logs a warning.
        """
        return await subscribe(consumer_of(self._bus, source, name), source, handler, on_error, options)

    async def unsubscribe(self, name: str, source: Source = "events") -> bool:
        """Deletes a subscription's position, and ends it if it is open. Returns False if there was none."""
        return await consumer_of(self._bus, source, name).delete()

    @property
    def is_connected(self) -> bool:
        """False while the bus cannot be reached. Calls wait at least 10 s for it to come back."""
        return self._bus.is_connected

    async def close(self) -> None:
        """Commands, terminals and connections that are still open end with it."""
        await self._tunnels.close()
        await self._bus.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _command(self, subject: str, result: type[M], options: Mapping[str, object], **arguments: object) -> M:
        body, request = Request.split(options, **arguments)
        return await call(self._bus, subject, body, result, request)
