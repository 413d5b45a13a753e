"""Holds, sleep and lifecycle hooks."""

import collections
import contextlib
import http.client
import itertools
import json
import os
import queue
import threading
import traceback
import types
import weakref
from typing import Any, Callable, Dict, Iterator, List

from ._api import Cancelled, Connection, call, request_of

_HOLD_TTL = "1m"
_RENEW_SECONDS = 20

Hook = Callable[[Any], Any]

_holds = itertools.count(1)


@contextlib.contextmanager
def hold() -> Iterator[None]:
    """Keeps the VM awake while the block runs. Enter it before the message that starts the work is answered."""
    key = f"python-{os.getpid()}-{next(_holds)}"
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            call("PUT", "holds", key, ttl=_HOLD_TTL)

    call("PUT", "holds", key, ttl=_HOLD_TTL)
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        call("DELETE", "holds", key)


def sleep() -> None:
    """Asks the VM to hibernate as soon as it has no work, whatever its keepalive. This call returns at once."""
    call("POST", "sleep")


hooks: Dict[str, List[Hook]] = collections.defaultdict(list)
notices: Any = queue.Queue()
# The open calls of GET /lifecycle. They ask only for notices that have a hook, so that a wake needs no round trip.
listeners: List[Connection] = []


def _hook_for(kind: str) -> Callable[[Hook], Hook]:
    def register(hook: Hook) -> Hook:
        hooks[kind].append(hook)
        if listeners and len(hooks[kind]) == 1 and kind != "cancel":
            listen([kind])
        return hook

    return register


def listen(kinds: List[str], hear_cancel: Callable[[str], None] = lambda _: None) -> None:
    """Returns once the supervisor has registered the listener."""
    connection = Connection()
    # In HTTP/1.0 the stream has no chunks.
    connection.socket.sendall(request_of("GET", "lifecycle", version="1.0", only=",".join(kinds)))
    connection.read_response()
    listeners.append(connection)

    def read() -> None:
        with contextlib.closing(connection), contextlib.suppress(OSError):
            for line in connection.reader:
                notice = json.loads(line)
                if notice["type"] == "cancel":
                    hear_cancel(notice["id"])
                notices.put((notice, notice["type"] in kinds))

    threading.Thread(target=read, daemon=True).start()


# These decorators add hooks. Hooks run in a thread of their own, and get a notice with fields such as `reason`.
on_resume = _hook_for("resume")
on_suspend = _hook_for("suspend")
on_cancel = _hook_for("cancel")
on_secrets = _hook_for("secrets")

_connections: Any = weakref.WeakSet()
_connect = http.client.HTTPConnection.connect


def _connect_and_note(self: http.client.HTTPConnection) -> None:
    _connections.add(self)
    _connect(self)


http.client.HTTPConnection.connect = _connect_and_note


def _close_dead_connections() -> None:
    # A restore cuts connections. An idle one that is closed here reopens at its next request; a busy one just fails.
    for connection in list(_connections):
        if connection.sock and connection._HTTPConnection__state == "Idle":
            try:
                connection.sock.getpeername()
            except OSError:
                connection.close()


def run_hooks() -> None:
    while True:
        notice, has_hooks = notices.get()
        fields = types.SimpleNamespace(**{name.replace("Ms", "_ms"): value for name, value in notice.items()})
        built_in = [lambda _: _close_dead_connections()] if notice["type"] == "resume" else []
        for hook in built_in + (hooks[notice["type"]] if has_hooks else []):
            try:
                hook(fields)
            except (Exception, Cancelled):
                traceback.print_exc()
        if "ack" in notice:
            call("POST", "ack", notice["ack"])
        notices.task_done()
