"""The message loop. It runs in the thread that called `serve`, and in one more for each message that is set aside."""

import contextlib
import os
import signal
import socket
import sys
import threading
import traceback
import types
from typing import Any, Callable, Dict, NoReturn, Optional, Set

from ._actions import handling
from ._api import AgentError, Cancelled, Connection, request_of
from ._event_loop import EventLoop
from ._lifecycle import hooks, listen, listeners, notices, run_hooks
from ._message import Message

_CANCEL_SIGNAL = getattr(signal, "SIGRTMIN", signal.SIGUSR2)
_NEXT = request_of("GET", "next")


class _Server:
    """What the threads that take messages share."""

    def __init__(self, handler: Callable[[Message], Any]) -> None:
        self.handler = handler
        self.lock = threading.Lock()
        self.by_message: Dict[str, _Taker] = {}
        # How many threads are asking for a message, or are about to.
        self.asking = 1
        # A cancel can overtake the message that it is about.
        self.cancelled_early = ""
        # A cancel can also arrive after its handler has ended. These ids have ended since the last message was taken.
        self.ended: Set[str] = set()
        self.events: Optional[EventLoop] = None

    def run(self) -> None:
        first = _Taker(self, is_first=True)
        if first.can_interrupt:
            signal.signal(_CANCEL_SIGNAL, first.interrupt)
        listen(["cancel", "disconnect"] + [kind for kind in hooks if hooks[kind]], self.hear_cancel)
        threading.Thread(target=run_hooks, daemon=True).start()
        try:
            first.run()
        finally:
            while listeners:
                with contextlib.suppress(OSError):
                    listeners.pop().socket.shutdown(socket.SHUT_RDWR)

    def ask_for_next(self) -> None:
        """Sees to it that a thread asks for the next message, while the caller's is set aside."""
        if self.count_asker(unless_any=True):
            threading.Thread(target=self.take_in_thread, daemon=True).start()

    def take_in_thread(self) -> None:
        """An exit or a crash here ends the whole process. If only this thread ended, its message would get no answer."""
        try:
            _Taker(self, is_first=False).run()
        except BaseException as error:
            code = (error.code or 0) if isinstance(error, SystemExit) else traceback.format_exc()
            try:
                if not isinstance(code, int):
                    print(code, file=sys.stderr)
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(code if isinstance(code, int) else 1)

    def count_asker(self, unless_any: bool) -> bool:
        """Counts one more thread as asking for a message. With `unless_any`, returns False instead if one is."""
        with self.lock:
            is_needed = not (unless_any and self.asking)
            self.asking += is_needed
            return is_needed

    def hear_cancel(self, message_id: str) -> None:
        with self.lock:
            taker = self.by_message.get(message_id)
            if taker:
                taker.cancel()
            elif message_id not in self.ended:
                self.cancelled_early = message_id


class _Taker:
    """One thread's loop. An extra thread ends once another asks for messages, so handlers return to the first thread."""

    def __init__(self, server: _Server, is_first: bool) -> None:
        self.server = server
        self.is_first = is_first
        self.can_interrupt = threading.current_thread() is threading.main_thread()
        self.cancelled = threading.Event()
        self.is_handling = False
        self.cancel_task: Optional[Callable[[], Any]] = None

    def run(self) -> None:
        self.connection = Connection()
        try:
            self.connection.socket.sendall(_NEXT)
            goes_on = True
            while goes_on:
                message = self.take_message()
                notices.join()
                answer = self.answer(message)
                goes_on = self.server.count_asker(unless_any=not self.is_first)
                self.send(answer, _NEXT if goes_on else b"")
        finally:
            self.connection.close()

    def take_message(self) -> Message:
        server, cancelled = self.server, threading.Event()
        message = Message(*self.connection.read_response(), cancelled, server.ask_for_next)
        with server.lock:
            if message.id == server.cancelled_early:
                cancelled.set()
            server.by_message[message.id] = self
            server.ended.clear()
            server.asking -= 1
            server.cancelled_early, self.cancelled = "", cancelled
        return message

    def send(self, answer: bytes, following: bytes) -> None:
        """One write answers this message and asks for the next."""
        self.connection.socket.sendall(answer + following)
        try:
            self.connection.read_response()
        except AgentError:
            if not self.was_cancelled:
                traceback.print_exc()
        if self.connection.is_last:
            self.connection.close()
            self.connection = Connection()
            self.connection.socket.sendall(following)

    def cancel(self) -> None:
        self.cancelled.set()
        if self.cancel_task:
            self.cancel_task()
        elif self.can_interrupt:
            signal.pthread_kill(threading.main_thread().ident, _CANCEL_SIGNAL)

    def interrupt(self, *_: Any) -> None:
        if self.is_handling and self.cancelled.is_set():
            self.is_handling = False
            raise Cancelled("The message was cancelled.")

    def answer(self, message: Message) -> bytes:
        """Returns the request that answers the message or fails it."""
        self.was_cancelled = False
        try:
            # A message's id needs no escaping.
            return request_of("POST", "reply/" + message.id, body=self.handle(message))
        except (Exception, Cancelled) as error:
            self.was_cancelled = isinstance(error, Cancelled)
            if not self.was_cancelled:
                traceback.print_exc()
            retry = "true" if getattr(error, "retry", True) else "false"
            return request_of("POST", "fail", message.id, f"{type(error).__name__}: {error}"[:10000], retry=retry)
        finally:
            with self.server.lock:
                self.cancel_task = None
                if self.server.by_message.get(message.id) is self:
                    del self.server.by_message[message.id]
                    self.server.ended.add(message.id)

    def handle(self, message: Message) -> Any:
        ids = [message.id]
        handling.set(ids)
        try:
            self.is_handling = True
            self.interrupt()
            answer = self.server.handler(message)
            self.is_handling = False
            return self.finish(answer) if isinstance(answer, types.CoroutineType) else answer
        finally:
            self.is_handling = False
            ids.clear()

    def finish(self, coroutine: Any) -> Any:
        self.server.events = self.server.events or EventLoop()
        return self.server.events.run(coroutine, self.note_task)

    def note_task(self, cancel_task: Callable[[], Any]) -> None:
        with self.server.lock:
            self.cancel_task = cancel_task
            if self.cancelled.is_set():
                cancel_task()


def serve(handler: Callable[[Message], Any]) -> NoReturn:
    """Handles this VM's messages, one at a time, for ever. The handler may be async.

    The handler returns the reply. If it raises, the attempt fails, and it is the last if the error's `retry` is False.
    """
    _Server(handler).run()
