"""The calls on a guest's files, and what it says about them. That is not trusted."""

import os
import posixpath
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from torpor._calls.context import VmContext
from torpor._calls.request import Request, assert_known
from torpor._concurrency.streams import Input
from torpor._concurrency.tasks import alongside
from torpor._errors import TorporError, invalid
from torpor._tunnel.call import Call
from torpor._tunnel.fields import Fields, FieldsInput
from torpor._tunnel.packets import ProtocolError
from torpor._tunnel.records import RecordReader
from torpor._values.duration import Duration
from torpor._values.parsing import MIB

ANY_DEPTH = 1000
LISTING_BYTES = 96 * MIB
IN_HOME = re.compile(r"~(/|\Z)")
# The years 1 to 9999, which are those that Python has.
EARLIEST_NS, LATEST_NS = -62_135_596_800 * 10**9, 253_402_300_799 * 10**9
GuestPath = str | os.PathLike[str]
FileType = Literal["file", "dir", "symlink", "other"]
TYPE_BITS: dict[FileType, int] = {"file": stat.S_IFREG, "dir": stat.S_IFDIR, "symlink": stat.S_IFLNK}


class FileOptions(TypedDict, total=False):
    user: str
    """The default is root."""
    wait: Duration
    """After this long the call is cancelled. The default is no limit."""
    traceparent: str


@dataclass(frozen=True)
class Item:
    """An entry of a listing or an archive."""

    path: str
    type: FileType
    mode: int
    size: int = 0
    modified_ns: int | None = None
    changed_ns: int = 0
    uid: int | None = None
    gid: int | None = None
    target: str = ""
    link: str | None = None
    """In an archive: the earlier file that this is a hard link to."""

    @staticmethod
    def of(fields: Fields) -> "Item":
        mode = fields.number("mode", most=0o177777)
        modified_ns, changed_ns = (fields.number(key, 0, -(10**21), 10**21) for key in ("modified", "changed"))
        return Item(
            path=fields.path("name"),
            type=next((name for name, bits in TYPE_BITS.items() if bits == stat.S_IFMT(mode)), "other"),
            mode=stat.S_IMODE(mode),
            size=fields.number("size", 0),
            modified_ns=min(max(modified_ns, EARLIEST_NS), LATEST_NS),
            changed_ns=changed_ns,
            uid=fields.number("uid", 0),
            gid=fields.number("gid", 0),
            target=fields.path("target", b""),
            link=fields.path("link") if "link" in fields else None,
        )


@dataclass(frozen=True)
class FileCalls:
    """Makes the calls of one method, each with that method's options."""

    context: VmContext
    options: FileOptions

    @classmethod
    def of(cls, context: VmContext, method: str, options: FileOptions) -> "FileCalls":
        assert_known(method, options, *FileOptions.__annotations__)
        if (user := options.get("user")) is not None and not re.fullmatch(r"\w[\w.$-]{0,63}", str(user), re.ASCII):
            raise invalid("user", "use a user's name, or a number")
        return cls(context, options)

    def open(self, op: str, path: str, more: FieldsInput | None = None) -> Call:
        fields: FieldsInput = {"op": op, "path": encode_path(path), "user": self.options.get("user"), **(more or {})}
        return Call(self.context, fields, Request(None, self.options.get("wait"), self.options.get("traceparent")))

    async def do(self, op: str, path: str, more: FieldsInput | None = None) -> None:
        async with self.open(op, path, more) as call:
            await call.result()

    async def send(self, op: str, path: str, source: Input, more: FieldsInput | None = None) -> None:
        """A call that fails does not wait for its source, which may be silent."""
        async with self.open(op, path, more) as call:
            with alongside(call.feed(source)):
                await call.result()

    async def stat(self, path: str, follow: bool = False) -> Item:
        async with self.open("stat", path, {"follow": follow}) as call:
            return Item.of(await call.result())

    async def items(self, path: str, depth: int = ANY_DEPTH, exclude: Sequence[str] = ()) -> list[Item]:
        patterns = [encode_path(pattern, "exclude") for pattern in exclude]
        async with self.open("list", path, {"depth": depth, "exclude": patterns}) as call:
            return await read_listing(RecordReader(call.read), path)


async def read_listing(reader: RecordReader, folder: str) -> list[Item]:
    """Each item is relative to `folder`, and lies in a folder that came before it."""
    items: dict[str, Item] = {}
    while fields := await reader.next():
        if reader.position > LISTING_BYTES:
            problem = f"The list of {folder} is over {LISTING_BYTES // MIB} MiB."
            raise TorporError("too_large", f"{problem} Name a smaller folder.")
        item = Item.of(fields)
        parent = items.get(posixpath.dirname(item.path))
        is_plain = not {"", ".", ".."} & set(item.path.split("/")) and "\0" not in item.path
        if not is_plain or item.path in items or ("/" in item.path and not (parent and parent.type == "dir")):
            raise ProtocolError("a list of files cannot be true")
        items[item.path] = item
    return list(items.values())


def guest_text(path: GuestPath) -> str:
    """On Windows a `Path` is written with backslashes, which the guest would take for part of a name."""
    if not isinstance(path, str | os.PathLike):
        raise invalid("path", f"give text or a Path, not {type(path).__name__}")
    return path if isinstance(path, str) else os.fspath(path).replace(os.sep, "/")


def encode_path(path: str, what: str = "path") -> bytes:
    if "\0" in path:
        raise invalid(what, "must not hold a NUL character")
    try:
        return path.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise invalid(what, "must not hold half of a surrogate pair") from None


def join_in_guest(folder: str, name: str) -> str:
    """A tilde keeps its meaning: the home at the start of `folder`, and a plain name elsewhere."""
    if IN_HOME.match(folder):
        return f"{folder.removesuffix('/')}/{name}"
    path = posixpath.normpath(posixpath.join(folder, name))
    return f"./{path}" if IN_HOME.match(path) else path
