"""Finds what a fork has changed in a folder. It wakes the fork, and creates and deletes a temporary VM."""

import asyncio
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from torpor._branching.fork import origin_of
from torpor._branching.merge.lines import unified_diff
from torpor._branching.merge.side import FolderJob, Side, Version, is_same, touched_paths
from torpor._calls.commands import call_quietly
from torpor._calls.context import VmContext
from torpor._calls.request import Request
from torpor._concurrency.tasks import all_of
from torpor._errors import TorporError, invalid
from torpor._values.duration import Duration
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import FileOptions, FileType, GuestPath, guest_text
from torpor.models import VmCreateResult

# Once the patches of one diff total this much, the remaining changes get none.
PATCHES_CHARACTERS = 32 * MIB
# How long the temporary VM stays if this process dies before it can delete it.
LEFTOVER_TTL = "1h"
FolderState = Mapping[str, Version | None]


@dataclass(frozen=True)
class Change:
    path: str
    """Relative to the folder."""
    change: Literal["added", "modified", "deleted"]
    type: FileType
    mode: int | None
    """The new permissions, if they changed."""
    patch: str | None
    """A unified diff, for a text file of up to 1 MiB."""


@contextmanager
def folder_job(
    folder: GuestPath, exclude: Sequence[str], wait: Duration | None, traceparent: str | None
) -> Iterator[FolderJob]:
    if isinstance(exclude, str):
        raise invalid("exclude", 'give a list of patterns, such as ["node_modules"]')
    options = FileOptions()
    if wait is not None:
        options["wait"] = wait
    if traceparent is not None:
        options["traceparent"] = traceparent
    with TemporaryDirectory(prefix="torpor-merge-") as spool:
        yield FolderJob(guest_text(folder), Path(spool), exclude, options)


async def diff(context: VmContext, job: FolderJob) -> list[Change]:
    base, branch, paths = await compare(context, job)
    return await asyncio.to_thread(describe_changes, paths, base.versions, branch.versions)


async def compare(context: VmContext, job: FolderJob) -> tuple[Side, Side, list[str]]:
    """Returns the folder at the fork and now, and the paths that differ. The temporary VM runs no process."""
    parent = await origin_of(context)
    problem = f"The snapshot {parent.snapshot}, which {context.name} was forked from, is deleted."
    gone = TorporError("not_found", f'{problem} Copy the folder with "torpor vm cp".')
    name = f"base-{secrets.token_hex(8)}"
    body = {
        "vm": name,
        "snapshot": parent.snapshot,
        "files_only": True,
        "network": "none",
        "delete_after": LEFTOVER_TTL,
    }
    try:
        try:
            vm = (await context.call("vm.create", body, VmCreateResult, Request.of("diff", job.options))).vm
        except TorporError as error:
            if error.code == "not_found":
                raise gone from None
            raise
        if not vm.parent or vm.parent.digest != parent.digest:
            raise gone
        base, branch = Side(replace(context, name=name), job), Side(context, job)
        await all_of(base.read_listing(), branch.read_listing())
        if not base.exists and not branch.exists:
            raise TorporError("not_found", f"There is no folder {job.folder} in {context.name}. Check the path.")
        touched = touched_paths(base.versions, branch.versions)
        await all_of(base.fetch(touched), branch.fetch(touched))
        return (
            base,
            branch,
            [path for path in touched if not is_same(base.versions.get(path), branch.versions.get(path))],
        )
    finally:
        await call_quietly(context.bus, "vm.delete", {"vm": name})


def describe_changes(paths: list[str], old: FolderState, new: FolderState) -> list[Change]:
    changes, characters = [], 0
    for path in paths:
        before, after = old.get(path), new.get(path)
        latest = after or before
        assert latest, "a path that differs is on one side at least"
        patch = patch_of(path, before, after) if characters < PATCHES_CHARACTERS else None
        characters += len(patch or "")
        mode = after.item.mode if before and after and before.item.mode != after.item.mode else None
        changes.append(
            Change(path, ("modified" if after else "deleted") if before else "added", latest.item.type, mode, patch)
        )
    return changes


def patch_of(path: str, before: Version | None, after: Version | None) -> str | None:
    old, new = before.text() if before else b"", after.text() if after else b""
    if old is None or new is None or old == new:
        return None
    return unified_diff(f"a/{path}" if before else "/dev/null", f"b/{path}" if after else "/dev/null", old, new)
