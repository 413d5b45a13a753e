"""What an agent does outside its VM: effects, timers, the outbox, and calls to other agents."""

import contextvars
import json
import threading
import weakref
from typing import Any, Callable, Dict, List, Optional

from ._api import AgentError, Duration, call, generation
from ._other_agents import Posted, options_of

_effect_locks: Any = weakref.WeakValueDictionary()
_effect_locks_guard = threading.Lock()
# Holds the id of the message whose handler is running in this context, until the handler returns.
handling: Any = contextvars.ContextVar("handling", default=())


class AgentActions:
    """A call belongs to the message `message_id`, or else to the message whose handler makes it, if any."""

    def __init__(self, message_id: Optional[str] = None, prefix: str = "") -> None:
        self._own_id = message_id
        self._prefix = prefix

    @property
    def _id(self) -> str:
        return self._own_id or next(iter(handling.get()), "_")

    def effect(
        self,
        name: str,
        perform: Callable[[str], Any],
        reconcile: Optional[Callable[[str], Any]] = None,
        scope: str = "vm",
    ) -> Any:
        """Calls `perform(idempotency_key)` once, and from then on returns the recorded result, which must be JSON.

        `reconcile(idempotency_key)` finds out whether an effect that was begun, and never finished, has happened. It
        returns {"done": True, "result": ...}, or {"done": False} to have it performed. With scope="family", one of
        all the VMs that were forked from each other performs it.
        """
        key = name if scope == "family" else self._prefix + name
        with _effect_locks_guard:
            lock = _effect_locks.setdefault((scope, key), threading.RLock())
        with lock:
            while True:
                token = generation()
                found = json.loads(call("POST", "effects", key, message_id=self._id, scope=scope))
                if found["state"] == "done":
                    return found.get("result")
                try:
                    result = _perform_or_reconcile(key, found, perform, reconcile)
                    recorded = call("PUT", "effects", key, json.dumps(result, allow_nan=False), scope=scope)
                    return json.loads(recorded).get("result")
                except BaseException as error:
                    call("DELETE", "effects", key, scope=scope)
                    # A restore cuts connections. That is not the effect's fault, so try again after one.
                    if generation() == token or not isinstance(error, Exception):
                        raise

    def set_timer(
        self,
        key: str,
        body: Any = None,
        *,
        after: Duration = None,
        at: Any = None,
        every: Duration = None,
        cron: Optional[str] = None,
        timezone: Optional[str] = None,
    ) -> None:
        """Puts `body` in this VM's inbox on a schedule. It replaces any timer with the same key.

        A duration is like "1h30m", or a timedelta. `at` may be a datetime.
        """
        at = at.astimezone().isoformat() if hasattr(at, "astimezone") else at
        call("PUT", "timers", key, body, self._id, at=at, every=every, cron=cron, timezone=timezone, **{"in": after})

    def delete_timer(self, key: str) -> None:
        call("DELETE", "timers", key, message_id=self._id)

    def publish(self, body: Any) -> None:
        """Publishes `body` to `vm.outbox.<vm>`. Anything but text or bytes is sent as JSON."""
        call("POST", "outbox", None, body, self._id)

    def spawn(self, name: Optional[str] = None, *, key: Optional[str] = None, **options: Any) -> str:
        """Starts a child VM, from this VM's template unless `template` names another, and returns its name.

        `name` becomes part of that name. The other options are a VM's, such as `env`, `ttl` and `max_attempts`.
        """
        return json.loads(call("POST", "children", None, options_of(name=name, **options), self._id, key=key))["vm"]

    def fork(self, count: int = 1, *, key: Optional[str] = None, **options: Any) -> List[str]:
        """Starts children that have this VM's memory and files, and returns their names.

        In each child this call raises `Cancelled`, and the agent goes on to the child's own first message.
        """
        return json.loads(call("POST", "forks", None, options_of(count=count, **options), self._id, key=key))["vms"]

    def delete_child(self, vm: str) -> None:
        """Deletes a child, with its own children. Children are deleted with their parent in any case."""
        call("DELETE", "children", vm, message_id=self._id)

    def post(self, vm: str, body: Any = None, *, key: Optional[str] = None) -> Posted:
        """Queues a message for another agent. To wait for its answer, give the result to `message.answers()`."""
        return self._post(vm, body, key=key)

    def _post(self, vm: str, body: Any, **query: Optional[str]) -> Posted:
        posted = json.loads(call("POST", "inbox", vm, body, self._id, **query))
        return Posted(posted["vm"], posted["id"])


def _perform_or_reconcile(key: str, found: Dict[str, Any], perform: Callable[[str], Any], reconcile: Any) -> Any:
    verdict = {"done": False} if found["state"] == "new" else reconcile and reconcile(found["idempotencyKey"])
    if not isinstance(verdict, dict) or not isinstance(verdict.get("done"), bool):
        remedy = 'Give it a "reconcile" that returns {"done": ..., "result": ...}, or use "torpor effect settle".'
        raise AgentError("effect_unknown", f"The effect {json.dumps(key)} was begun, and may have happened. {remedy}")
    return verdict.get("result") if verdict["done"] else perform(found["idempotencyKey"])


# These work outside a message too. An effect made through them has one name for the VM's whole life.
_background = AgentActions()
effect = _background.effect
set_timer = _background.set_timer
delete_timer = _background.delete_timer
publish = _background.publish
spawn = _background.spawn
fork = _background.fork
delete_child = _background.delete_child
post = _background.post


def timers() -> List[Dict[str, str]]:
    return json.loads(call("GET", "timers"))
