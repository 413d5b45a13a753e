import json
import threading
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional

from ._actions import AgentActions
from ._api import AgentError, Duration, call
from ._event_loop import in_thread, is_in_event_loop
from ._other_agents import Answer, Posted, read_answer


class Waited(NamedTuple):
    timed_out: bool
    data: Any


class Sender(NamedTuple):
    type: str
    id: str


class Message(AgentActions):
    """A message for the agent. Its effects are its own: the same name in another message is another effect."""

    def __init__(
        self, headers: Dict[str, str], data: bytes, cancelled: threading.Event, ask_for_next: Callable[[], None]
    ) -> None:
        self.headers = headers
        self.id = self.headers["torpor-id"]
        super().__init__(self.id, self.headers.get("torpor-original-id", self.id) + "/")
        self.attempt = int(self.headers["torpor-attempt"])
        self.is_replay = "torpor-replay" in self.headers
        self.timer = self.headers.get("torpor-timer")
        self.data = data
        self.cancelled = cancelled
        self._ask_for_next = ask_for_next

    @property
    def sender(self) -> Sender:
        """Who sent the message, as far as Torpor can prove it, such as Sender("vm", "planner")."""
        return Sender(*self.headers.get("torpor-sender", "unknown nats").split(" ")[:2])

    def text(self) -> str:
        return self.data.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        return json.loads(self.text())

    def chunk(self, body: Any) -> None:
        """Streams part of the answer."""
        call("POST", "chunk", self.id, body)

    def wait(self, key: str, timeout: Duration = None, *, aside: bool = False) -> Waited:
        """Returns when `vm.signal` names the key, or at the time-out. The VM may sleep meanwhile.

        With `aside`, the agent takes later messages meanwhile, and their handlers run in other threads.
        """
        if aside and is_in_event_loop():
            raise AgentError("invalid_request", "An async handler must use: await message.wait_async(key, aside=True)")
        if aside:
            self._ask_for_next()
        ending = json.loads(call("POST", "wait", self.id, key=key, timeout=timeout, aside="true" if aside else None))
        return Waited(ending["timedOut"], ending.get("data"))

    async def wait_async(self, key: str, timeout: Duration = None, *, aside: bool = False) -> Waited:
        """Like `wait`, but the event loop runs on. Later messages' handlers run in that same loop."""
        return await in_thread(lambda: self.wait(key, timeout, aside=aside))

    def ask(self, vm: str, body: Any = None, *, timeout: Duration = None, key: Optional[str] = None) -> Answer:
        """Sends a message to another agent, and returns its answer. The VM may sleep meanwhile.

        It raises `CallError` if that message fails, and `AgentError` with the code "timeout" if the time is up first.
        """
        return self.answers([self._post(vm, body, key=key, asks="true")], timeout=timeout)[0]

    async def ask_async(
        self, vm: str, body: Any = None, *, timeout: Duration = None, key: Optional[str] = None
    ) -> Answer:
        """Like `ask`, but the event loop runs on, so several can be awaited together."""
        # It is posted here and not in the thread, so that equal calls keep their order in every attempt.
        posted = self._post(vm, body, key=key, asks="true")
        return (await in_thread(lambda: self.answers([posted], timeout=timeout)))[0]

    def answers(
        self, posts: Iterable[Posted], *, timeout: Duration = None, return_exceptions: bool = False
    ) -> List[Any]:
        """Waits until every one of these messages has ended, and returns an `Answer` for each, in their order.

        It raises as `ask` does. With `return_exceptions`, each error takes the place of its answer instead.
        """
        posts = [Posted(*posted) for posted in posts]
        awaited = [posted._asdict() for posted in posts]
        ending = json.loads(call("POST", "answers", None, awaited, self.id, timeout=timeout))
        if ending["timedOut"] and not return_exceptions:
            raise AgentError("timeout", "Not every answer came in time. The other agents may still be at work.")
        answers: List[Any] = []
        for posted in posts:
            try:
                answers.append(read_answer(posted))
            except AgentError as error:
                if not return_exceptions:
                    raise
                answers.append(error)
        return answers

    def standing_reply(self) -> bytes:
        """In a replay, returns the reply that was given the first time."""
        return call("GET", "reply", self.id)
