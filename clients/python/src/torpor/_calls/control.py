from collections.abc import Callable, Mapping

from torpor._concurrency.tasks import Work
from torpor._generated.requests import TerminalSize, VmProcessBody
from torpor._values.parsing import parse_body
from torpor.models import Signal


class Control:
    """Controls a running command. Each call waits until the command has started, and does nothing once it has ended."""

    def __init__(self, send: Callable[[Mapping[str, str | int]], Work[None]]) -> None:
        self._send = send

    async def signal(self, signal: Signal) -> None:
        parse_body(VmProcessBody, {"vm": "any", "action": "signal", "signal": str(signal)}, "signal")
        await self._send({"signal": signal})

    async def resize(self, *, columns: int, rows: int) -> None:
        await self._send(dict(parse_body(TerminalSize, {"columns": columns, "rows": rows}, "resize")))
