"""What an agent sends to other agents, and gets back from them."""

import base64
import json
import re
from typing import Any, Dict, NamedTuple, Optional

from ._api import AgentError, as_text, call


class Posted(NamedTuple):
    """A message that was queued for another agent."""

    vm: str
    id: str


class CallError(AgentError):
    """Another agent's message has failed. `reason` is the code of that failure, such as "agent_failed"."""

    def __init__(self, vm: str, reason: str, message: str) -> None:
        super().__init__("call_failed", f"The message to {vm} failed with {reason}: {message}")
        self.vm = vm
        self.reason = reason


class Answer:
    """Another agent's answer."""

    def __init__(self, vm: str, data: bytes, content_type: Optional[str]) -> None:
        self.vm = vm
        self.data = data
        self.content_type = content_type

    def text(self) -> str:
        return self.data.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        return json.loads(self.text())


def read_answer(posted: Posted) -> Answer:
    """The supervisor gives a long answer in pieces."""
    data = bytearray()
    while True:
        piece = json.loads(call("GET", "answers", f"{posted.vm}/{posted.id}", **{"from": len(data)}))
        if not piece["ok"]:
            raise CallError(posted.vm, piece["error"]["code"], piece["error"]["message"])
        data += base64.b64decode(piece["data"])
        if len(data) >= piece["size"]:
            return Answer(posted.vm, bytes(data), piece.get("contentType"))


def options_of(**options: Any) -> Dict[str, Any]:
    """Turns names such as `max_attempts` into the protocol's `maxAttempts`."""
    return {
        re.sub("_(.)", lambda found: found[1].upper(), name): as_text(value)
        for name, value in options.items()
        if value is not None
    }
