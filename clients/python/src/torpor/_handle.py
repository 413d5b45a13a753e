"""The handle that `client.vm(name)` returns, and the results of branching that contain a handle."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from typing_extensions import Self, Unpack

from torpor._branching.attempt import attempt
from torpor._branching.fork import fork, promote
from torpor._branching.merge.conflict import Conflict, Resolution
from torpor._branching.merge.diff import Change, diff, folder_job
from torpor._branching.merge.merge import merge
from torpor._branching.race.branch_runner import Outcome, Score, Task
from torpor._branching.race.judge import JudgePanel, Turn
from torpor._branching.race.race import Race, RaceOptions, RaceResult
from torpor._branching.tree import Tree, tree
from torpor._calls.context import VmContext
from torpor._calls.links import create_link, list_links, revoke_link
from torpor._calls.messages import Chunk, MessageOptions, Reply, body_of, send
from torpor._calls.views import Restored
from torpor._concurrency.tasks import MaybeAwaitable, T, settled
from torpor._errors import TorporError
from torpor._values.duration import Duration
from torpor._values.parsing import one_of
from torpor._workbench.commands import CommandLine, Commands
from torpor._workbench.file_calls import GuestPath
from torpor._workbench.files import Files
from torpor._workbench.forward import Forward
from torpor._workbench.pty import Pty
from torpor.models import Link, NewLink
from torpor.options import ForkOptions, PromoteOptions, RequestOptions, UrlOptions


class VmHandle:
    """One VM, by name. Commands, files, terminals and connections wake it, and keep it awake while they work."""

    name: str
    commands: Commands
    files: Files
    pty: Pty

    def __init__(self, context: VmContext) -> None:
        self._context = context
        self.name = context.name
        self.commands, self.files, self.pty = Commands(context), Files(context), Pty(context)

    async def send(
        self,
        message: object,
        *,
        on_chunk: Callable[[Chunk], MaybeAwaitable[object]] | None = None,
        **options: Unpack[MessageOptions],
    ) -> Reply:
        """Wakes the VM if need be, and waits for its agent's answer. Anything but text or bytes is sent as JSON."""
        context = self._context
        if not context.watch:
            return await context.stopped.guard(send(context.bus, self.name, message, on_chunk, options))
        watcher = context.watch(body_of(message).decode(errors="replace"))

        async def pass_on(chunk: Chunk) -> None:
            await settled(on_chunk(chunk) if on_chunk else None)
            await watcher.output(chunk.text())

        reply = await context.stopped.guard(send(context.bus, self.name, message, pass_on, options))
        await watcher.end(reply.text())
        return reply

    async def forward(
        self,
        port: int,
        *,
        local_port: int = 0,
        local_address: str | None = None,
        on_error: Callable[[TorporError], MaybeAwaitable[object]] | None = None,
    ) -> Forward:
        """Listens on this machine, by default on a free port of its loopback, and forwards to the guest's loopback.

        `on_error` hears why one connection failed. The others go on.
        """
        return await Forward(self._context, port, on_error)._listen(local_port, local_address)

    async def url(self, port: int, **options: Unpack[UrlOptions]) -> NewLink:
        """Makes a link to an HTTP server on that port of the guest's loopback. A request to its `url` wakes the VM."""
        return await create_link(self._context, port, options)

    async def urls(self) -> list[Link]:
        """Lists the links that have not expired, without their tokens. It wakes nothing."""
        return await list_links(self._context)

    async def revoke_url(self, link: str, **request: Unpack[RequestOptions]) -> None:
        """Revokes a link, given by its id or its URL, and ends the connections that are open through it."""
        await revoke_link(self._context, link, request)

    async def fork(self, **options: Unpack[ForkOptions]) -> "Forked":
        """Starts copies of the VM, which keeps running or stays asleep. One fork's failure does not stop the others."""
        snapshot, errors = await fork(self._context, options)
        return Forked(snapshot, [Child(VmHandle(self._context.sibling(name)), error) for name, error in errors.items()])

    async def promote(self, **options: Unpack[PromoteOptions]) -> Restored:
        """Makes the parent continue from this fork's state, and deletes the forks of the same snapshot.

        Without `force`, it fails with `conflict` if the parent has changed since the fork.
        """
        return await promote(self._context, options)

    async def tree(self, *, limit: int | None = None) -> list[Tree]:
        """The VM's whole family, from its first ancestor, or with `limit` only the oldest forks. It wakes nothing."""
        return await tree(self._context.bus, self.name, limit)

    def attempt(self, *, wait: Duration = "15m", expiry: Duration = "30s") -> AbstractAsyncContextManager[Self]:
        """If the `with` block raises, the VM is rolled back. Attempts on one VM run one at a time.

        It waits for earlier attempts for at most `wait`. If this process dies, the next may begin after `expiry`.
        """
        return attempt(self._context, self, wait, expiry)

    async def race(
        self,
        *,
        count: int,
        run: Callable[["Branch"], Awaitable[T]],
        score: CommandLine | Callable[["Branch", T], MaybeAwaitable[Score]],
        judge: Callable[[Sequence[Turn], str], MaybeAwaitable[str | None]]
        | Sequence[Callable[[Sequence[Turn], str], MaybeAwaitable[str | None]]] = (),
        keep: Callable[["Branch"], MaybeAwaitable[object]] | None = None,
        on_verdict: Callable[[Outcome[T]], MaybeAwaitable[object]] | None = None,
        **settings: Unpack[RaceOptions],
    ) -> RaceResult[T]:
        """Calls `run` on `count` forks at once, scores them, promotes the best and deletes them all.

        `score` is a function of the branch and what `run` returned, or a command, which scores 1 if it exits with 0.
        A judge gets a branch's last turns and its name, and returns a reason to stop it. `keep` is called with the
        winner, instead of promoting it.
        """
        if not callable(run) or not (callable(score) or isinstance(score, Sequence)):
            message = 'A race needs the function "run", and a command or a function as "score".'
            raise TorporError("invalid_request", message)
        one_of(turns := settings.get("turns", "calls"), "turns", "calls", "lines")
        task: Task[T, Branch] = Task(run, score, [judge] if callable(judge) else judge, turns == "lines", Branch)
        return await Race(self._context, count, task, settings, keep, on_verdict).run()

    async def diff(
        self,
        folder: GuestPath,
        *,
        exclude: Sequence[str] = (),
        wait: Duration | None = None,
        traceparent: str | None = None,
    ) -> list[Change]:
        """Lists what this fork has changed in a folder since it was forked. `.git` is always excluded."""
        with folder_job(folder, exclude, wait, traceparent) as job:
            return await diff(self._context, job)

    async def merge(
        self,
        folder: GuestPath,
        *,
        resolve: Callable[[Conflict], MaybeAwaitable[Resolution]] | None = None,
        dry_run: bool = False,
        exclude: Sequence[str] = (),
        wait: Duration | None = None,
        traceparent: str | None = None,
    ) -> list[Change]:
        """Applies this fork's changes in a folder to its parent, all or none. Returns what changed in the parent.

        `resolve` is called for each conflict, before anything is applied. One that is left raises `MergeConflictError`.
        """
        with folder_job(folder, exclude, wait, traceparent) as job:
            return await merge(self._context, job, resolve, dry_run)


class Branch(VmHandle):
    """A fork in a race. The judges see its messages and commands, which raise `cancelled` once it is stopped."""

    index: int

    def __init__(self, context: VmContext, index: int, panel: JudgePanel) -> None:
        super().__init__(context)
        self.index, self._panel = index, panel

    @property
    def is_stopped(self) -> bool:
        """True once the branch is stopped or the race has ended."""
        return self._context.stopped.reason is not None

    async def report(self, output: str, input: str = "") -> None:
        """Shows the judges a turn that did not pass through the VM, such as a model's answer."""
        await self._panel.report(input, output)


class Child:
    """One fork, or why it could not be created."""

    name: str
    ok: bool
    error: TorporError | None

    def __init__(self, vm: VmHandle, error: TorporError | None) -> None:
        self._vm, self.name, self.ok, self.error = vm, vm.name, error is None, error

    @property
    def vm(self) -> VmHandle:
        """Raises `error` if the fork could not be created."""
        if self.error:
            raise self.error
        return self._vm


class Forked:
    """The forks of one call, and the snapshot that they started from."""

    snapshot: str
    children: list[Child]

    def __init__(self, snapshot: str, children: list[Child]) -> None:
        self.snapshot, self.children = snapshot, children
