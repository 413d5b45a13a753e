"""Unpacks an archive from a guest, which may be hostile.

No link is ever followed, so nothing lands outside the folder. Owners, devices and set-id bits are dropped.
"""

import asyncio
import os
import shutil
import stat
import unicodedata
from collections.abc import Callable

from torpor._concurrency.tasks import Work
from torpor._errors import TorporError, quote
from torpor._tunnel.packets import ProtocolError
from torpor._tunnel.records import MAX_RECORD_BYTES, Extents, RecordReader
from torpor._values.parsing import MIB
from torpor._workbench.file_calls import Item
from torpor._workbench.local_files import can_hold_bytes, is_local_name
from torpor._workbench.place_file import place_file, replacing

# A copy remembers its names, to check hard links and twins. Each counts as its length and 100 more.
NAMES_BYTES = 256 * MIB
# On Windows, a link with this tag looks like a folder.
JUNCTION = 0xA0000003
RENAME = "Rename it, or copy it in a tar file"
NOT_UTF8 = f"is not UTF-8, which this system does not allow. {RENAME}"


class Unpacker:
    def __init__(self, reader: RecordReader, max_bytes: int, on_bytes: Callable[[int], Work[None]]) -> None:
        """Holes and hard links count in full towards `max_bytes`, as they would fill a disk that has neither."""
        self.files = self.bytes = 0
        self._reader, self._max_bytes, self._on_bytes = reader, max_bytes, on_bytes
        # No entry can replace a folder, so each is checked only once.
        self._folders: set[str] = set()
        self._written: set[str] = set()
        self._spellings: dict[str, str] = {}
        self._names_bytes = 0

    async def unpack_folder(self, folder: str) -> None:
        assert_folder(folder, ".")
        while fields := await self._reader.next():
            await self._place(folder, Item.of(fields))

    async def unpack_file(self, path: str) -> None:
        item = Item.of(fields) if (fields := await self._reader.next()) else None
        if not item or item.type != "file" or item.link is not None:
            raise TorporError("conflict", "The file was replaced during the copy. Try again.")
        self.files += 1
        await place_file(path, self._extents_of(item), item)
        await self._reader.next()

    async def _place(self, folder: str, item: Item) -> None:
        self._count(0)
        steps = steps_of(item.path)
        path = os.path.join(folder, *steps)
        parent = folder
        for step in steps if item.type == "dir" else steps[:-1]:
            parent = os.path.join(parent, step)
            if parent not in self._folders:
                self._make_folder(parent, item, is_its_own=parent == path)
        if item.type in ("dir", "other"):
            return
        if not steps:
            raise refusal(item.path, "has no name")
        self._assert_no_twin(path)
        self.files += 1
        if item.type == "symlink":
            self._written.discard(path)
            return place_link(path, item)
        if item.link is None:
            await place_file(path, self._extents_of(item), item)
        else:
            await self._place_hard_link(path, item.path, os.path.join(folder, *steps_of(item.link)))
        self._written.add(path)

    async def _extents_of(self, item: Item) -> Extents:
        before = self.bytes
        self._count(item.size)
        async for offset, data in self._reader.extents(item.size):
            self._count(0)
            yield offset, data
            await self._on_bytes(before + offset + len(data))

    async def _place_hard_link(self, path: str, name: str, original: str) -> None:
        if original not in self._written or not stat.S_ISREG((stats := os.lstat(original)).st_mode):
            raise refusal(name, "is a hard link to a file that it did not bring")
        self._count(stats.st_size)
        with replacing(path) as temporary:
            try:
                os.link(original, temporary)
            except OSError:
                # Some disks have no hard links.
                await asyncio.to_thread(shutil.copy2, original, temporary)

    def _count(self, size: int) -> None:
        """The archive's own length is limited too, or one with no data could go on for ever."""
        self.bytes += size
        if self.bytes > self._max_bytes or self._reader.position > self._max_bytes + MAX_RECORD_BYTES:
            raise too_large(self._max_bytes)

    def _remember(self, path: str) -> None:
        self._names_bytes += len(path) + 100
        if self._names_bytes > NAMES_BYTES:
            raise TorporError("too_large", "The folder has too many files. Copy it in parts, or in a tar file.")

    def _make_folder(self, path: str, item: Item, is_its_own: bool) -> None:
        self._remember(path)
        try:
            os.mkdir(path, item.mode & 0o777 | 0o700 if is_its_own else 0o777)
        except FileExistsError:
            assert_folder(path, item.path)
        self._folders.add(path)

    def _assert_no_twin(self, path: str) -> None:
        """The disks of macOS and Windows ignore case, so "makefile" would replace the "Makefile" of the same copy."""
        self._remember(path)
        folded = unicodedata.normalize("NFC", path).lower()
        earlier, self._spellings[folded] = self._spellings.get(folded, path), path
        if earlier != path and os.path.lexists(path) and os.path.samestat(os.lstat(earlier), os.lstat(path)):
            twins = f"{quote(os.path.basename(earlier))} and {quote(os.path.basename(path))}"
            problem = f"The copy was stopped: the guest has {twins}, which this disk takes for the same name."
            raise TorporError("conflict", f"{problem} Rename one, or copy them in a tar file.")


def place_link(path: str, item: Item) -> None:
    if not item.target or "\0" in item.target:
        raise ProtocolError("a link has no valid target")
    if not can_hold_bytes(item.target):
        raise refusal(item.path, f"leads to a name that {NOT_UTF8}")
    with replacing(path) as temporary:
        os.symlink(item.target, temporary)


def steps_of(name: str) -> list[str]:
    if "\0" in name:
        raise ProtocolError("a name has a zero byte")
    steps = [step for step in name.split("/") if step not in ("", ".")]
    if name.startswith("/") or ".." in steps:
        raise refusal(name, "leads out of the folder")
    if not can_hold_bytes(name):
        raise refusal(name, f"has a name that {NOT_UTF8}")
    if not all(map(is_local_name, steps)):
        raise refusal(name, f"has a name that Windows does not allow. {RENAME}")
    return steps


def assert_folder(path: str, name: str) -> None:
    stats = os.lstat(path)
    if not stat.S_ISDIR(stats.st_mode) or getattr(stats, "st_reparse_tag", 0) == JUNCTION:
        raise refusal(name, f"leads through {path}, which is a link or a file")


def too_large(max_bytes: int) -> TorporError:
    return TorporError("too_large", f"The copy is over {max_bytes} bytes. Copy less, or raise max_bytes.")


def refusal(name: str, why: str) -> TorporError:
    problem = f"The copy was stopped: {quote(name)} from the guest {why}."
    return TorporError("forbidden", f"{problem} Nothing outside the target was written.")
