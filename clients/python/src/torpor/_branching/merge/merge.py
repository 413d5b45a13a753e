"""Applies a fork's changes in a folder to its parent. It stages them in the guest, and then applies all or none."""

import asyncio
import re
import secrets
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from torpor._branching.fork import parent_of
from torpor._branching.merge.conflict import Resolver
from torpor._branching.merge.diff import Change, compare, describe_changes
from torpor._branching.merge.side import FolderJob, Side, Version, Versions, is_folder
from torpor._branching.merge.three_way import MergeResult, ThreeWay
from torpor._calls.context import VmContext
from torpor._errors import TorporError, has_code
from torpor._tunnel.failures import GuestCallError
from torpor._workbench.command import CommandExitError
from torpor._workbench.commands import Commands
from torpor._workbench.file_calls import IN_HOME, FileCalls, Item, encode_path
from torpor._workbench.pack import Packed, pack_archive
from torpor.options import RunOptions

BUSYBOX, FILES = "/run/system/torpor/bin/busybox", "/run/system/torpor/bin/torpor-files"
# A higher exit code means that the merge was killed, or could not put the old files back. They then stay staged.
MAX_UNDONE_EXIT = 128
# The folder comes as a format for `printf`, because an argument is text and a name need not be.
APPLY = (
    f'{FILES} apply "$0" "$({BUSYBOX} printf "$1")"; s=$?; '
    f'[ $s -gt {MAX_UNDONE_EXIT} ] || {BUSYBOX} rm -rf "$0"; exit $s'
)
# The plan exits with Linux's number for its error. This machine's own numbers may differ.
ERRNOS = {1: "EPERM", 2: "ENOENT", 13: "EACCES", 16: "EBUSY", 17: "EEXIST", 20: "ENOTDIR", 21: "EISDIR"}
ERRNOS |= {28: "ENOSPC", 30: "EROFS", 39: "ENOTEMPTY", 116: "ESTALE"}


class Step(NamedTuple):
    """One line of the plan that hosts/guest/init/files/apply.c carries out. That file defines the actions' letters."""

    action: str
    path: str
    before: Version | None
    after: Version | None

    def line(self) -> bytes:
        changed_ns, mode = self.before.item.changed_ns if self.before else 0, self.after.item.mode if self.after else 0
        return encode_path(f"{self.action} {changed_ns} {mode} {self.path}") + b"\0"


async def merge(context: VmContext, job: FolderJob, resolve: Resolver | None, dry_run: bool) -> list[Change]:
    target = replace(context, name=await parent_of(context), watch=None)
    base, branch, paths = await compare(context, job)
    if not paths:
        return []
    parent = Side(target, job)
    await parent.read_listing()
    await parent.fetch(paths)
    result = await ThreeWay(base.versions, parent.versions, branch.versions, job).merge(paths, resolve)
    await branch.fetch(path for path, version in result.items() if version and not version.file)
    changes = await asyncio.to_thread(describe_changes, sorted(result), parent.versions, result)
    if result and not dry_run:
        await apply(target, job, steps_for(result, parent.versions))
    return changes


def steps_for(result: MergeResult, parent: Versions) -> list[Step]:
    """Removals go from the inside out, and then additions from the outside in."""
    removals, additions = [], []
    for path in sorted(result):
        before, after = parent.get(path), result[path]
        if before and after and is_folder(before) == is_folder(after):
            additions.append(Step("m" if is_folder(after) else "s", path, before, after))
            continue
        if before:
            removals.append(Step("r" if is_folder(before) else "t", path, before, None))
        if after:
            additions.append(Step("p", path, None, after))
    return [*reversed(removals), *additions]


async def apply(target: VmContext, job: FolderJob, steps: list[Step]) -> None:
    """The plan runs as a background process, so it finishes even if this client dies or the VM recovers midway."""
    process = f"merge-{secrets.token_hex(6)}"
    stage, calls = f"/tmp/.torpor-{process}", FileCalls(target, job.options)
    trace = RunOptions(traceparent=job.options["traceparent"]) if "traceparent" in job.options else RunOptions()
    may_have_started = False
    try:
        await calls.send("unpack", stage, pack_archive(staged(job, steps)), {"owners": True})
        await calls.do("mkdir", job.folder)
        may_have_started = True
        command = [BUSYBOX, "sh", "-c", APPLY, stage, as_format(job.folder)]
        applying = await Commands(target).run(command, background=process, **trace)
    except BaseException as error:
        # A plan that may have started needs its staged files.
        if not may_have_started or has_code(error, "queue_full"):
            with suppress(TorporError):
                await FileCalls(target.sibling(target.name), {"wait": "30s"}).do("remove", stage)
        raise
    try:
        await applying.wait()
    except CommandExitError as error:
        raise explain_exit(target.name, stage, error) from None


def staged(job: FolderJob, steps: list[Step]) -> list[Packed]:
    size = (plan := job.new_file()).write_bytes(b"".join(step.line() for step in steps))
    entries: list[Packed] = [(Item("", "dir", 0o700), None), (Item("plan", "file", 0o600, size), str(plan))]
    for index, (*_, after) in enumerate(steps):
        if after:
            item = replace(after.item, path=str(index), modified_ns=None, size=after.item.size if after.file else 0)
            entries.append((item, str(after.file) if after.file else None))
    return entries


def as_format(folder: str) -> str:
    """A merge acts as root. The slash keeps a line break at the name's end, which the shell would drop."""
    data = encode_path(f"/root{folder[1:]}/" if IN_HOME.match(folder) else f"{folder}/")
    return re.sub(rb"[^\w./]", lambda found: b"\\%03o" % found[0][0], data).decode()


def explain_exit(vm: str, stage: str, error: CommandExitError) -> TorporError:
    """The plan prints the path that failed, and then the error's text."""
    if errno := ERRNOS.get(error.exit_code):
        return GuestCallError(vm, errno, "path", f"nothing was merged: {error.stderr.rsplit(': ', 1)[0][:1000]}")
    outcome = "nothing was merged"
    if error.exit_code > MAX_UNDONE_EXIT:
        outcome = f"the merge broke off and was not undone, and the files that it replaced are in {stage}"
    cause = error.stderr.strip()[-1000:] or f"it ended with code {error.exit_code}"
    return TorporError("command_failed", f"In {vm}: {outcome}: {cause}.")
