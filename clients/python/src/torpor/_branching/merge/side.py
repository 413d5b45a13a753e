"""One side of a diff or a merge: a folder's listing in one VM, and copies of its changed files in a local spool."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torpor._calls.context import VmContext
from torpor._errors import TorporError
from torpor._tunnel.failures import GuestCallError
from torpor._tunnel.records import Extents, RecordReader
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import FileCalls, FileOptions, Item, encode_path
from torpor._workbench.place_file import without_holes, write_extents

FETCHED_MIB = 4096
# The names of one call. A request has at most 1 MiB, and each name adds 9 bytes of its own.
NAMES_BYTES = MIB // 2
TEXT_BYTES = MIB


@dataclass
class Version:
    item: Item
    file: Path | None = None
    """The local copy of a file, once it has been fetched."""
    digest: str | None = None

    def text(self) -> bytes | None:
        """None if it is binary, large or not a fetched file."""
        data = self.file.read_bytes() if self.file and self.item.size <= TEXT_BYTES else None
        return None if data is None or b"\0" in data else data


Versions = Mapping[str, Version]


@dataclass(frozen=True)
class FolderJob:
    """What all the steps of one diff or merge share."""

    folder: str
    spool: Path
    exclude: Sequence[str]
    options: FileOptions

    def new_file(self) -> Path:
        return self.spool / secrets.token_hex(12)


class Side:
    def __init__(self, context: VmContext, job: FolderJob) -> None:
        self.versions: dict[str, Version] = {}
        self.exists = True
        self._calls, self._job = FileCalls(context, job.options), job

    async def read_listing(self) -> None:
        """Leaves out sockets and devices."""
        patterns = [".git", *(each.removeprefix("./").rstrip("/") for each in self._job.exclude)]
        try:
            items = await self._calls.items(self._job.folder, exclude=patterns)
        except GuestCallError as error:
            # Taking another missing file for the folder would make a merge delete everything.
            if (error.errno, error.about, error.subject) != ("ENOENT", "path", self._job.folder):
                raise
            self.exists, items = False, []
        self.versions = {item.path: Version(item) for item in items if item.type != "other"}

    async def fetch(self, paths: Iterable[str]) -> None:
        """Copies files into the spool."""
        wanted = [each for path in paths if (each := self.versions.get(path)) and is_file(each) and not each.file]
        if sum(each.item.size for each in wanted) > FETCHED_MIB * MIB:
            raise TorporError(
                "too_large", f'The changed files are over {FETCHED_MIB} MiB. Leave some out with "exclude".'
            )
        for batch in in_batches(wanted):
            names = [encode_path(each.item.path) for each in batch]
            async with self._calls.open("pack", self._job.folder, {"name": names}) as call:
                reader = RecordReader(call.read)
                for version in batch:
                    await self._receive(reader, version)
                await reader.next()

    async def _receive(self, reader: RecordReader, version: Version) -> None:
        item = Item.of(fields) if (fields := await reader.next()) else None
        if not item or item.type != "file" or item.size != version.item.size:
            problem = f"A file of {self._calls.context.name} is being written."
            raise TorporError("conflict", f'{problem} Let its work end, or leave the file out with "exclude".')
        digest, path = hashlib.sha256(), self._job.new_file()

        async def hashed() -> Extents:
            # A hole counts as zeros, so that files with the same bytes have the same digest. It stays a hole.
            async for offset, data in without_holes(reader.extents(item.size), item.size):
                digest.update(data)
                if data != bytes(len(data)):
                    yield offset, data

        with path.open("xb") as file:
            await write_extents(file, hashed(), item.size)
        version.file, version.digest = path, digest.hexdigest()


def in_batches(versions: list[Version]) -> list[list[Version]]:
    batches: list[list[Version]] = []
    size = NAMES_BYTES + 1
    for version in versions:
        if size > NAMES_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(version)
        size += len(encode_path(version.item.path)) + 9
    return batches


def is_file(version: Version | None) -> bool:
    return version is not None and version.item.type == "file"


def is_folder(version: Version | None) -> bool:
    return version is not None and version.item.type == "dir"


def is_untouched(base: Version | None, later: Version | None) -> bool:
    """A fork starts with its snapshot's disk, so a file with the same change time has not been touched."""
    if not (base and later and is_file(base) and is_file(later)):
        return is_same(base, later)
    old, new = ((each.changed_ns, each.modified_ns, each.size, each.mode) for each in (base.item, later.item))
    return old == new


def is_same(one: Version | None, other: Version | None) -> bool:
    """Compares by content, so files must have been fetched."""
    if not one or not other:
        return one is other
    mine, theirs = ((each.type, each.mode, each.target) for each in (one.item, other.item))
    return mine == theirs and (not is_file(one) or (one.digest is not None and one.digest == other.digest))


def touched_paths(base: Versions, later: Versions) -> list[str]:
    return sorted(path for path in base.keys() | later.keys() if not is_untouched(base.get(path), later.get(path)))
