"""Lets the JavaScript tests drive the Python client, with one line of JSON for each call, callback and answer.

It only translates: names to snake case, an object of options to keyword arguments, and `attempt` to a `with` block.
Its argument is "sync" or "async". With "sync", each call runs in a thread of its own.
"""

import asyncio
import base64
import contextvars
import inspect
import itertools
import json
import sys
import threading
import traceback
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel
from pydantic.alias_generators import to_camel, to_snake

import torpor

IS_ASYNC = sys.argv[1] == "async"
objects = [torpor.aio if IS_ASYNC else torpor]
answers = {}
# A call that JavaScript makes inside a callback runs in that callback's context, as it would in Python.
contexts = {}
numbers = itertools.count()
writing = threading.Lock()


def write(message):
    with writing:
        print(json.dumps(message), flush=True)


def keep(value):
    with writing:
        objects.append(value)
        return len(objects) - 1


def encode(value):
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if isinstance(value, list | tuple):
        return [encode(each) for each in value]
    if isinstance(value, dict):
        return {key: encode(each) for key, each in value.items()}
    if isinstance(value, BaseModel):
        return encode(value.model_dump(by_alias=True, exclude_unset=True))
    if isinstance(value, Generator | AsyncGenerator):
        return {"$iterator": keep(value)}
    if isinstance(value, BaseException):
        fields = {to_camel(name): encode(each) for name, each in vars(value).items()}
        stack = "".join(traceback.format_exception(value))
        return {"$error": keep(value), "fields": {"message": str(value), "stack": stack, **fields}}
    members = {}
    for name in [name for name in dir(value) if not name.startswith("_")]:
        # The `vm` of a fork that failed raises its error, where TypeScript leaves it out.
        with suppress(torpor.TorporError):
            members[to_camel(name)] = getattr(value, name)
    methods = [name for name, each in members.items() if inspect.ismethod(each)]
    fields = {name: encode(each) for name, each in members.items() if name not in methods and each is not None}
    return {"$object": keep(value), "methods": methods, "fields": fields} if methods or callable(value) else fields


def decode(value):
    match value:
        case list():
            return [decode(each) for each in value]
        case {"$bytes": text}:
            return base64.b64decode(text)
        case {"$date": text}:
            return datetime.fromisoformat(text.replace("Z", "+00:00"))
        case {"$object": number}:
            return objects[number]
        case {"$function": number}:
            return callback(number)
        case {"$sink": number}:
            return Sink(number)
        case dict():
            return {key: decode(each) for key, each in value.items()}
    return value


def ask(function, args):
    answers[number := next(numbers)] = answer = Future()
    contexts[number] = contextvars.copy_context()
    write({"id": number, "function": function, "args": encode(args)})
    return answer


def callback(function):
    async def call_async(*args):
        return await asyncio.wrap_future(ask(function, args))

    return call_async if IS_ASYNC else lambda *args: ask(function, args).result()


class Sink:
    def __init__(self, function):
        self.function = function

    def write(self, data):
        ask(self.function, [data]).result()
        return len(data)

    def flush(self):
        pass


def snake(options):
    return {"from_" if key == "from" else to_snake(key): each for key, each in options.items()}


def bind(target, name, args):
    """Returns the call, ready to be made."""
    if name == "connect" and target is objects[0]:
        return lambda: target.connect(**snake(args[0] if args else {}))
    if name == "$get":
        return lambda: getattr(target, to_snake(args[0]))
    if name == "$next":
        return lambda: anext(target, None) if IS_ASYNC else next(target, None)
    if name == "$return":
        return target.aclose if IS_ASYNC else target.close
    if name == "attempt":
        return lambda: (attempt_async if IS_ASYNC else attempt)(target, args[0], snake(args[1] if args[1:] else {}))
    method = getattr(target, to_snake(name), None) or getattr(torpor, to_snake(name))
    count = sum(each.kind == each.POSITIONAL_OR_KEYWORD for each in inspect.signature(method).parameters.values())
    positional = [args[0], snake(args[1])] if name == "call" else args[:count]
    return lambda: method(*positional, **snake(args[count] if args[count:] else {}))


def attempt(vm, step, options):
    with vm.attempt(**options):
        return step(vm)


async def attempt_async(vm, step, options):
    async with vm.attempt(**options):
        return await step(vm)


def serve(number, call):
    try:
        write({"id": number, "value": encode(call())})
    except Exception as error:
        write({"id": number, "thrown": encode(error)})


async def serve_async(number, call):
    try:
        value = call()
        write({"id": number, "value": encode(await value if inspect.isawaitable(value) else value)})
    except Exception as error:
        write({"id": number, "thrown": encode(error)})


loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
for message in map(json.loads, sys.stdin):
    if "method" in message:
        work = (message["id"], bind(objects[message["target"]], message["method"], decode(message["args"])))
        context = contexts.get(message.get("within"), contextvars.Context()).copy()
        if IS_ASYNC:
            context.run(asyncio.run_coroutine_threadsafe, serve_async(*work), loop)
        else:
            threading.Thread(target=context.run, args=(serve, *work), daemon=True).start()
    elif (answer := answers.pop(message["id"])).set_running_or_notify_cancel():
        if "thrown" in message:
            thrown = decode(message["thrown"])
            answer.set_exception(thrown if isinstance(thrown, Exception) else RuntimeError(thrown))
        else:
            answer.set_result(decode(message.get("value")))
