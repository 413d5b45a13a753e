"""Has a host build a template, and sends it the files."""

import asyncio
import base64
import re
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from torpor._bus.connection import Bus
from torpor._concurrency.tasks import MaybeAwaitable, settled
from torpor._errors import TorporError, has_code
from torpor._generated.contract import BUILD_LIMITS
from torpor._templates.template_files import open_archive, pack_files, read_template
from torpor._templates.yaml_file import YamlFile
from torpor._values.model import Model
from torpor.models import BuildNews, BuildOpened, LiveBuildResponse, Template

# How long a host may stay silent. A host gives up on a silent client after the same time.
MAX_SILENCE_SECONDS = 30
RETRY_SECONDS = 0.5
OnNews = Callable[[BuildNews], MaybeAwaitable[object]]


async def build_template(bus: Bus, path: Path, on_progress: OnNews | None) -> Template:
    template = await asyncio.to_thread(read_template, path)
    with ExitStack() as stack:
        parts: dict[str, IO[bytes]] = {}
        # The files are packed first, as a host would not wait for that.
        if await asyncio.to_thread(pack_files, template, files := stack.enter_context(TemporaryFile())):
            files.seek(0)
            parts["files"] = files
        if archive := open_archive(template):
            parts["archive"] = stack.enter_context(archive)
        return await Build(bus, on_progress or (lambda _: None)).run(template, parts)


class Build:
    _host: str

    def __init__(self, bus: Bus, on_progress: OnNews) -> None:
        self._bus, self._on_progress = bus, on_progress
        self._id = str(uuid.uuid4())

    async def run(self, template: YamlFile, parts: Mapping[str, IO[bytes]]) -> Template:
        await self._open(template)
        try:
            for part, file in parts.items():
                await self._send(part, file)
            return await self._follow()
        except BaseException:
            # A failed cancel is harmless: the host stops the build once its client has been silent for a while.
            with suppress(TorporError):
                await self._bus.ask(f"live.build.{self._id}", {"op": "cancel"}, Model)
            raise

    async def _open(self, template: YamlFile) -> None:
        body = {"id": self._id, "template": template.value}
        try:
            self._host = (await self._bus.ask("live.template.build", body, BuildOpened, signed=True)).host
        except TorporError as error:
            if error.code == "no_host":
                raise TorporError("no_host", 'A build needs a host. Run "torpor up" or "torpor host".') from None
            if refusal := re.fullmatch(r"Invalid request to \S+: (.*)", error.message, re.DOTALL):
                raise template.explain(re.sub(r'"template": |(?<=")template\.', "", refusal[1])) from None
            raise

    async def _send(self, part: str, file: IO[bytes]) -> None:
        await settled(self._on_progress(BuildNews(kind="step", text=f"Sending the {part} to {self._host}")))
        offset = 0
        while piece := await asyncio.to_thread(file.read, BUILD_LIMITS.piece_bytes):
            await self._ask({"op": "write", "part": part, "offset": offset, "data": base64.b64encode(piece).decode()})
            offset += len(piece)

    async def _follow(self) -> Template:
        index = 0
        while True:
            response = await self._ask({"op": "read", "index": index})
            for news in response.news or []:
                index += 1
                await settled(self._on_progress(news))
            if response.failure:
                raise TorporError(response.failure)
            if response.template:
                return response.template

    async def _ask(self, body: Mapping[str, object]) -> LiveBuildResponse:
        deadline = time.monotonic() + MAX_SILENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                return await self._bus.ask(f"live.build.{self._id}", body, LiveBuildResponse)
            except TorporError as error:
                if not has_code(error, "no_host", "timeout", "bus_unavailable") or error is self._bus.closed.reason:
                    raise
            await asyncio.sleep(RETRY_SECONDS)
        remedy = 'See with "torpor template ls" whether the build had ended, and else build again.'
        raise TorporError("no_host", f"{self._host} stopped answering. {remedy}")
