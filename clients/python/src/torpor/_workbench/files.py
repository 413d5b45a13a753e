"""The files of one VM."""

import builtins
import posixpath
from collections.abc import AsyncGenerator, Callable
from typing import Literal, overload

from typing_extensions import Unpack

from torpor._bus.credentials import LocalPath
from torpor._calls.context import VmContext
from torpor._concurrency.streams import Input
from torpor._concurrency.tasks import MaybeAwaitable
from torpor._errors import TorporError
from torpor._tunnel.failures import is_missing
from torpor._values.parsing import one_of, whole_number
from torpor._workbench.copy import DEFAULT_MAX_BYTES, Copied, Progress, download, upload
from torpor._workbench.file_calls import (
    ANY_DEPTH,
    FileCalls,
    FileOptions,
    GuestPath,
    encode_path,
    guest_text,
    join_in_guest,
)
from torpor._workbench.reading import FileInfo, info_of, read_stream, read_whole
from torpor._workbench.watch import FileEvent, Watch, start_watch


class Files:
    """The files of one VM. A relative path starts from the VM's `cwd`, and `~` is the user's home.

    A name that is not UTF-8 is given with Python's `surrogateescape`, so a path from `list` works in any other call.
    """

    def __init__(self, context: VmContext) -> None:
        self._context = context

    @overload
    async def read(
        self, path: GuestPath, *, format: Literal["text"] = "text", **options: Unpack[FileOptions]
    ) -> str: ...

    @overload
    async def read(self, path: GuestPath, *, format: Literal["bytes"], **options: Unpack[FileOptions]) -> bytes: ...

    @overload
    async def read(
        self, path: GuestPath, *, format: Literal["stream"], **options: Unpack[FileOptions]
    ) -> AsyncGenerator[bytes, None]: ...

    async def read(
        self, path: GuestPath, *, format: str = "text", **options: Unpack[FileOptions]
    ) -> str | bytes | AsyncGenerator[bytes, None]:
        """Text and bytes may have up to 128 MiB. A stream has no limit, and keeps the VM awake until it is closed."""
        one_of(format, "format", "text", "bytes", "stream")
        call = self._calls("read", options).open("read", guest_text(path))
        if format == "stream":
            return await read_stream(call)
        data = await read_whole(call, guest_text(path))
        return data.decode(errors="replace") if format == "text" else data

    async def write(self, path: GuestPath, data: Input, **options: Unpack[FileOptions]) -> None:
        """Makes missing folders. The file changes only once all the data has come, and keeps its owner and mode."""
        await self._calls("write", options).send("write", guest_text(path), data)

    async def list(self, path: GuestPath, *, depth: int = 1, **options: Unpack[FileOptions]) -> builtins.list[FileInfo]:
        """Sorted by path. Links are not followed."""
        folder = guest_text(path)
        items = await self._calls("list", options).items(folder, whole_number(depth, "depth", 1, ANY_DEPTH))
        return [info_of(item, join_in_guest(folder, item.path)) for item in sorted(items, key=lambda item: item.path)]

    async def get_info(self, path: GuestPath, **options: Unpack[FileOptions]) -> FileInfo:
        return info_of(await self._calls("get_info", options).stat(guest_text(path)), guest_text(path))

    async def exists(self, path: GuestPath, **options: Unpack[FileOptions]) -> bool:
        try:
            await self._calls("exists", options).stat(guest_text(path))
        except TorporError as error:
            if is_missing(error):
                return False
            raise
        return True

    async def make_dir(self, path: GuestPath, **options: Unpack[FileOptions]) -> None:
        await self._calls("make_dir", options).do("mkdir", guest_text(path))

    async def rename(self, source: GuestPath, target: GuestPath, **options: Unpack[FileOptions]) -> None:
        await self._calls("rename", options).do("rename", guest_text(source), {"to": encode_path(guest_text(target))})

    async def remove(self, path: GuestPath, **options: Unpack[FileOptions]) -> None:
        """Removes a file, or a folder with all in it. One that is not there is no error."""
        if not (text := guest_text(path)) or not posixpath.normpath(text).strip("/"):
            raise TorporError("invalid_request", 'Name a file or a folder to remove, other than "/".')
        await self._calls("remove", options).do("remove", text)

    async def watch(
        self,
        path: GuestPath,
        on_event: Callable[[FileEvent], MaybeAwaitable[object]],
        *,
        recursive: bool = False,
        on_exit: Callable[[Exception | None], MaybeAwaitable[object]] | None = None,
        **options: Unpack[FileOptions],
    ) -> Watch:
        """Tells `on_event` of each change in a folder, from the moment that it returns. It lets the VM sleep.

        `on_exit` is called once the watch has ended, with the reason unless `stop()` ended it.
        """
        if not callable(on_event):
            raise TorporError("invalid_request", "files.watch() takes a function after the path.")
        call = self._calls("watch", options).open("watch", guest_text(path), {"recursive": recursive})
        return await start_watch(call, on_event, on_exit)

    async def upload(
        self,
        source: LocalPath,
        target: GuestPath,
        *,
        on_progress: Callable[[Progress], MaybeAwaitable[object]] | None = None,
        max_bytes: int | None = None,
        **options: Unpack[FileOptions],
    ) -> Copied:
        """Copies a file or a folder of this machine into the VM, with its modes, times, links and holes."""
        return await upload(self._calls("upload", options), source, guest_text(target), on_progress, max_bytes)

    async def download(
        self,
        source: GuestPath,
        target: LocalPath,
        *,
        on_progress: Callable[[Progress], MaybeAwaitable[object]] | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **options: Unpack[FileOptions],
    ) -> Copied:
        """Copies out of the VM, up to 64 GiB by default. Whatever the guest sends, nothing is written outside."""
        return await download(self._calls("download", options), guest_text(source), target, on_progress, max_bytes)

    def _calls(self, method: str, options: FileOptions) -> FileCalls:
        return FileCalls.of(self._context, f"files.{method}", options)
