"""The library for agents in Python. Every guest has it, and it needs only the standard library.

    import torpor_agent

    @torpor_agent.serve
    def handle(message):
        return "You said " + message.text()
"""

import collections
import contextlib
import contextvars
import datetime
import http.client
import itertools
import json
import os
import queue
import signal
import socket
import threading
import traceback
import types
import urllib.parse
import weakref
from typing import Any, Callable, Dict, Iterator, List, NoReturn, Optional, Tuple, Union

__all__ = [
    "AgentError", "Cancelled", "Message", "delete_timer", "effect", "generation", "hold", "on_cancel", "on_resume",
    "on_secrets", "on_suspend", "publish", "secret", "serve", "set_timer", "sleep", "timers",
]

_FOLDER = os.environ.get("TORPOR_RUN", "/run/torpor")
_HOLD_TTL = "1m"
_RENEW_SECONDS = 20
_CANCEL_SIGNAL = getattr(signal, "SIGRTMIN", signal.SIGUSR2)

Hook = Callable[[Any], Any]
_Duration = Union[str, datetime.timedelta, None]
Waited = collections.namedtuple("Waited", "timed_out data")


class AgentError(Exception):
    """`code` is "effect_unknown" for an effect that cannot be reconciled, or else the supervisor's error code."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.retry = code not in ("effect_unknown", "too_large")


class Cancelled(BaseException):
    """Raised in the handler when its message is cancelled or has timed out. `except Exception` lets it pass."""


# The supervisor's HTTP interface, on a plain socket. http.client would be the largest part of a wake.


class _Connection:
    """Reads only what the supervisor writes: a head, and then a body of known length or a stream of lines."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        # The program's default time-out must not end a wait.
        self.socket.settimeout(None)
        self.reader = self.socket.makefile("rb")
        # The latest response was the connection's last.
        self.is_last = False
        try:
            self.socket.connect(os.path.join(_FOLDER, "api.sock"))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def read_response(self) -> Tuple[Dict[str, str], bytes]:
        """Returns the headers, with their names in lower case, and the body. An error status raises."""
        status = self.reader.readline()[9:12]
        headers: Dict[str, str] = {}
        for line in iter(self.reader.readline, b"\r\n"):
            if not line:
                raise ConnectionResetError("The agent's socket was closed.")
            name, _, value = line[:-2].decode(errors="replace").partition(": ")
            headers[name.lower()] = value
        size = int(headers.get("content-length", 0))
        body = self.reader.read(size)
        if len(body) < size:
            raise ConnectionResetError("The agent's socket was closed.")
        self.is_last = headers.get("connection") == "close"
        if status < b"300":
            return headers, body
        refusal = json.loads(body)
        if refusal["code"] == "cancelled":
            raise Cancelled(refusal["message"])
        raise AgentError(refusal["code"], refusal["message"])


def _request(method: str, route: str, argument: Optional[str] = None, body: Any = None,
             message_id: Optional[str] = None, version: str = "1.1", **query: Any) -> bytes:
    headers = f"Torpor-Id: {message_id}\r\n" if message_id else ""
    if isinstance(body, str):
        body = body.encode(errors="replace")
        headers += "Content-Type: text/plain; charset=utf-8\r\n"
    elif body is None or isinstance(body, (bytes, bytearray, memoryview)):
        body = bytes(body or b"")
    else:
        body = json.dumps(body, allow_nan=False).encode()
        headers += "Content-Type: application/json\r\n"
    path = route if argument is None else f"{route}/{urllib.parse.quote(argument, safe='')}"
    if query:
        path += "?" + urllib.parse.urlencode({name: _as_text(text) for name, text in query.items() if text is not None})
    return f"{method} /{path} HTTP/{version}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _as_text(value: Any) -> Any:
    return f"{value.total_seconds():.6f}s" if isinstance(value, datetime.timedelta) else value


def _call(*args: Any, **options: Any) -> bytes:
    request = _request(*args, **options)
    with contextlib.closing(_Connection()) as connection:
        connection.socket.sendall(request)
        return connection.read_response()[1]


def _read(*path: str) -> str:
    with open(os.path.join(_FOLDER, *path), encoding="utf-8", newline="") as file:
        return file.read()


def generation() -> str:
    """Returns the token of this run of the VM. It changes at every restore."""
    return _read("generation")


def secret(name: str) -> str:
    """Returns a secret's current value. Call this each time that you need the value, as it can change."""
    try:
        return _read("secrets", urllib.parse.quote(name, safe=""))
    except FileNotFoundError:
        remedy = "A template that is being built has none, so read it in a handler or a resume hook."
        raise AgentError("not_found", f'This VM has no secret named {name}. Add it to "secrets". {remedy}') from None


# Effects, timers and the outbox.

_effect_locks: Any = weakref.WeakValueDictionary()
_effect_locks_guard = threading.Lock()
# Holds the id of the message whose handler is running in this context, until the handler returns.
_handling: Any = contextvars.ContextVar("handling", default=())


class _AgentActions:
    """What an agent does outside its VM: effects, timers and the outbox. Each call may belong to a message."""

    def __init__(self, message_id: Optional[str] = None, prefix: str = "") -> None:
        self._own_id = message_id
        self._prefix = prefix

    @property
    def _id(self) -> str:
        return self._own_id or next(iter(_handling.get()), "_")

    def effect(self, name: str, perform: Callable[[str], Any], reconcile: Optional[Callable[[str], Any]] = None,
               scope: str = "vm") -> Any:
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
                found = json.loads(_call("POST", "effects", key, message_id=self._id, scope=scope))
                if found["state"] == "done":
                    return found.get("result")
                try:
                    result = _perform_or_reconcile(key, found, perform, reconcile)
                    recorded = _call("PUT", "effects", key, json.dumps(result, allow_nan=False), scope=scope)
                    return json.loads(recorded).get("result")
                except BaseException as error:
                    _call("DELETE", "effects", key, scope=scope)
                    # A restore cuts connections. That is not the effect's fault, so try again after one.
                    if generation() == token or not isinstance(error, Exception):
                        raise

    def set_timer(self, key: str, body: Any = None, *, after: _Duration = None, at: Any = None,
                  every: _Duration = None, cron: Optional[str] = None, timezone: Optional[str] = None) -> None:
        """Puts `body` in this VM's inbox on a schedule. It replaces any timer with the same key.

        A duration is like "1h30m", or a timedelta. `at` may be a datetime.
        """
        at = at.astimezone().isoformat() if hasattr(at, "astimezone") else at
        _call("PUT", "timers", key, body, self._id, at=at, every=every, cron=cron, timezone=timezone, **{"in": after})

    def delete_timer(self, key: str) -> None:
        _call("DELETE", "timers", key, message_id=self._id)

    def publish(self, body: Any) -> None:
        """Publishes `body` to `vm.outbox.<vm>`. Anything but text or bytes is sent as JSON."""
        _call("POST", "outbox", None, body, self._id)


def _perform_or_reconcile(key: str, found: Dict[str, Any], perform: Callable[[str], Any], reconcile: Any) -> Any:
    verdict = {"done": False} if found["state"] == "new" else reconcile and reconcile(found["idempotencyKey"])
    if not isinstance(verdict, dict) or not isinstance(verdict.get("done"), bool):
        remedy = 'Give it a "reconcile" that returns {"done": ..., "result": ...}, or use "torpor effect settle".'
        raise AgentError("effect_unknown", f"The effect {json.dumps(key)} was begun, and may have happened. {remedy}")
    return verdict.get("result") if verdict["done"] else perform(found["idempotencyKey"])


# These work outside a message too. An effect made through them has one name for the VM's whole life.
_background = _AgentActions()
effect = _background.effect
set_timer = _background.set_timer
delete_timer = _background.delete_timer
publish = _background.publish


def timers() -> List[Dict[str, str]]:
    return json.loads(_call("GET", "timers"))


class Message(_AgentActions):
    """A message for the agent. Its effects are its own: the same name in another message is another effect."""

    def __init__(self, headers: Dict[str, str], data: bytes, cancelled: threading.Event) -> None:
        self.headers = headers
        self.id = self.headers["torpor-id"]
        super().__init__(self.id, self.headers.get("torpor-original-id", self.id) + "/")
        self.attempt = int(self.headers["torpor-attempt"])
        self.is_replay = "torpor-replay" in self.headers
        self.timer = self.headers.get("torpor-timer")
        self.data = data
        self.cancelled = cancelled

    def text(self) -> str:
        return self.data.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        return json.loads(self.text())

    def chunk(self, body: Any) -> None:
        """Streams part of the answer."""
        _call("POST", "chunk", self.id, body)

    def wait(self, key: str, timeout: _Duration = None) -> Waited:
        """Returns when `vm.signal` names the key, or at the time-out. The VM may sleep meanwhile."""
        ending = json.loads(_call("POST", "wait", self.id, key=key, timeout=timeout))
        return Waited(ending["timedOut"], ending.get("data"))

    def standing_reply(self) -> bytes:
        """In a replay, returns the reply that was given the first time."""
        return _call("GET", "reply", self.id)


# Holds, sleep and lifecycle hooks.

_holds = itertools.count(1)


@contextlib.contextmanager
def hold() -> Iterator[None]:
    """Keeps the VM awake while the block runs. Enter it before the message that starts the work is answered."""
    key = f"python-{os.getpid()}-{next(_holds)}"
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            _call("PUT", "holds", key, ttl=_HOLD_TTL)

    _call("PUT", "holds", key, ttl=_HOLD_TTL)
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        _call("DELETE", "holds", key)


def sleep() -> None:
    """Asks the VM to hibernate as soon as it has no work, whatever its keepalive. This call returns at once."""
    _call("POST", "sleep")


_hooks: Dict[str, List[Hook]] = collections.defaultdict(list)
_notices: Any = queue.Queue()
# The open calls of GET /lifecycle. They ask only for notices that have a hook, so that a wake needs no round trip.
_listeners: List[_Connection] = []


def _hook_for(kind: str) -> Callable[[Hook], Hook]:
    def register(hook: Hook) -> Hook:
        _hooks[kind].append(hook)
        if _listeners and len(_hooks[kind]) == 1 and kind != "cancel":
            _listen([kind])
        return hook

    return register


def _listen(kinds: List[str], hear_cancel: Callable[[str], None] = lambda _: None) -> None:
    """Returns once the supervisor has registered the listener."""
    connection = _Connection()
    # In HTTP/1.0 the stream has no chunks.
    connection.socket.sendall(_request("GET", "lifecycle", version="1.0", only=",".join(kinds)))
    connection.read_response()
    _listeners.append(connection)

    def read() -> None:
        with contextlib.closing(connection), contextlib.suppress(OSError):
            for line in connection.reader:
                notice = json.loads(line)
                if notice["type"] == "cancel":
                    hear_cancel(notice["id"])
                _notices.put((notice, notice["type"] in kinds))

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


def _run_hooks() -> None:
    while True:
        notice, has_hooks = _notices.get()
        fields = types.SimpleNamespace(**{name.replace("Ms", "_ms"): value for name, value in notice.items()})
        built_in = [lambda _: _close_dead_connections()] if notice["type"] == "resume" else []
        for hook in built_in + (_hooks[notice["type"]] if has_hooks else []):
            try:
                hook(fields)
            except (Exception, Cancelled):
                traceback.print_exc()
        if "ack" in notice:
            _call("POST", "ack", notice["ack"])
        _notices.task_done()


# The message loop.

_NEXT = _request("GET", "next")


class _Loop:
    def __init__(self, handler: Callable[[Message], Any]) -> None:
        self.handler = handler
        self.cancelled = threading.Event()
        self.message_id = ""
        # A cancel can overtake the message that it is about.
        self.cancelled_early = ""
        self.cancel_lock = threading.Lock()
        self.is_handling = False
        self.events: Any = None
        self.task: Any = None

    def run(self) -> NoReturn:
        self.can_interrupt = threading.current_thread() is threading.main_thread()
        if self.can_interrupt:
            signal.signal(_CANCEL_SIGNAL, self.interrupt)
        _listen(["cancel", "disconnect"] + [kind for kind in _hooks if _hooks[kind]], self.hear_cancel)
        threading.Thread(target=_run_hooks, daemon=True).start()
        self.connection = _Connection()
        try:
            self.connection.socket.sendall(_NEXT)
            while True:
                message = self.take_message()
                _notices.join()
                self.send(self.answer(message))
        finally:
            self.connection.close()
            while _listeners:
                with contextlib.suppress(OSError):
                    _listeners.pop().socket.shutdown(socket.SHUT_RDWR)

    def take_message(self) -> Message:
        cancelled = threading.Event()
        message = Message(*self.connection.read_response(), cancelled)
        with self.cancel_lock:
            if message.id == self.cancelled_early:
                cancelled.set()
            self.message_id, self.cancelled, self.cancelled_early = message.id, cancelled, ""
        return message

    def send(self, answer: bytes) -> None:
        """One write answers this message and asks for the next."""
        self.connection.socket.sendall(answer + _NEXT)
        try:
            self.connection.read_response()
        except AgentError:
            traceback.print_exc()
        if self.connection.is_last:
            self.connection.close()
            self.connection = _Connection()
            self.connection.socket.sendall(_NEXT)

    def hear_cancel(self, message_id: str) -> None:
        with self.cancel_lock:
            if message_id != self.message_id:
                self.cancelled_early = message_id
                return
            self.cancelled.set()
        if self.can_interrupt:
            signal.pthread_kill(threading.main_thread().ident, _CANCEL_SIGNAL)

    def interrupt(self, *_: Any) -> None:
        if not (self.is_handling and self.cancelled.is_set()):
            return
        self.is_handling = False
        if not self.task:
            raise Cancelled("The message was cancelled.")
        self.events.call_soon_threadsafe(self.task.cancel)

    def answer(self, message: Message) -> bytes:
        """Returns the request that answers the message or fails it."""
        try:
            # A message's id needs no escaping.
            return _request("POST", "reply/" + message.id, body=self.handle(message))
        except (Exception, Cancelled) as error:
            if isinstance(error, Exception):
                traceback.print_exc()
            retry = "true" if getattr(error, "retry", True) else "false"
            return _request("POST", "fail", message.id, f"{type(error).__name__}: {error}"[:10000], retry=retry)

    def handle(self, message: Message) -> Any:
        ids = [message.id]
        _handling.set(ids)
        try:
            self.is_handling = True
            self.interrupt()
            answer = self.handler(message)
            return self.finish(answer) if isinstance(answer, types.CoroutineType) else answer
        finally:
            self.is_handling, self.task = False, None
            ids.clear()

    def finish(self, coroutine: Any) -> Any:
        import asyncio  # It is slow to load, and most agents do without.

        self.events = self.events or asyncio.new_event_loop()
        self.task = self.events.create_task(coroutine)
        try:
            return self.events.run_until_complete(self.task)
        except asyncio.CancelledError:
            raise Cancelled("The message was cancelled.") from None


def serve(handler: Callable[[Message], Any]) -> NoReturn:
    """Handles this VM's messages, one at a time, for ever. The handler may be async.

    The handler returns the reply. If it raises, the attempt fails, and it is the last if the error's `retry` is False.
    """
    _Loop(handler).run()
