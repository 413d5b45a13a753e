"""Does what `vm.exec` and `vm.process` do, as calls through the VM's tunnel. It takes their bodies."""

import base64
import json
import math

from torpor._calls.commands import DEFAULT_EXEC_TIMEOUT, DEFAULT_STOP_GRACE, BodyFields
from torpor._calls.context import VmContext
from torpor._calls.live_exec import ExecResult, subject_of
from torpor._calls.request import Request
from torpor._concurrency.streams import Input
from torpor._concurrency.tasks import alongside
from torpor._errors import TorporError, invalid
from torpor._generated.contract import LIMITS
from torpor._generated.requests import VmExecBody, VmProcessBody
from torpor._tunnel.call import Call
from torpor._tunnel.fields import SAFE_INTEGER, Fields, FieldsInput
from torpor._tunnel.packets import FrameType, ProtocolError
from torpor._values.duration import duration_ms, from_microseconds, positive_seconds
from torpor._values.names import NAME, valid_traceparent
from torpor._values.parsing import parse_body
from torpor._workbench.output import STREAMS, Output
from torpor.models import ExecExit, Process

# Runs the best shell that the guest's image has.
SHELL = "torpor-sh"
# A guest remembers as many ended processes as it runs. This leaves room for those that end meanwhile.
MAX_LISTED = 4 * LIMITS.processes
# The end of the year 9999, which is Python's last.
LATEST_MS = 253_402_300_799_999


async def ask_about_processes(context: VmContext, body: BodyFields, request: Request) -> list[Process]:
    """Starts a background process, or lists, signals or stops them. Returns those that the guest describes."""
    # Only a stored command is run at most once for its id.
    if request.id is not None:
        return (await context.call(subject_of(body), body, ExecResult, request)).processes or []
    processes: list[Process] = []
    async with Call(context, request_of(body, request), request) as call:
        while frame := await call.next():
            if frame.type == FrameType.INFO:
                processes.append(process_of(Fields(frame.payload)))
            if len(processes) > MAX_LISTED:
                raise ProtocolError("it lists too many processes")
    return processes


async def ask_about_process(context: VmContext, body: BodyFields, request: Request) -> Process:
    if not (processes := await ask_about_processes(context, body, request)):
        raise TorporError("machine_failed", "The guest did not say which process it meant.")
    return processes[0]


async def run_in_tunnel(call: Call, stdin: Input | None, output: Output) -> tuple[ExecExit, bool]:
    """Returns the exit, and whether output was lost. Without `stdin`, the input is left open."""
    async with call:
        # A listener that never returns must not keep a cancelled command from ending.
        reading = call.cancelled.guard(read_output(call, output))
        if stdin is None:
            return await reading
        with alongside(call.feed(stdin)):
            return await reading


async def read_output(call: Call, output: Output) -> tuple[ExecExit, bool]:
    offset = None
    while frame := await call.next():
        if frame.type == FrameType.INFO and "offset" in (place := Fields(frame.payload)):
            offset = place.number("offset")
            output.jump(offset, {stream: place.data(f"{stream}Lead", b"") for stream in STREAMS})
        elif frame.type in (FrameType.DATA, FrameType.STDERR):
            await output.add("stdout" if frame.type == FrameType.DATA else "stderr", frame.payload, offset)
            offset = None if offset is None else offset + len(frame.payload)
    fields = await call.result()
    return exit_of(fields), "truncated" in fields


def request_of(body: BodyFields, request: Request) -> FieldsInput:
    if "action" in body:
        action = parse_body(VmProcessBody, body, "vm.process")
        grace = whole_ms(duration_ms(action.grace or DEFAULT_STOP_GRACE, "grace")) if action.action == "stop" else None
        op = "processes" if action.action == "list" else action.action
        return {"op": op, "process": action.process, "from": action.from_, "signal": action.signal, "grace": grace}
    run = parse_body(VmExecBody, body, "vm.exec")
    argv = [SHELL, "-c", run.command] if isinstance(run.command, str) else [as_text(each) for each in run.command]
    if not (argv[-1] if isinstance(run.command, str) else argv[0]).strip():
        raise invalid("vm.exec", '"command": must name a program')
    trace = valid_traceparent(request.traceparent)
    env = ({"TRACEPARENT": trace} if trace else {}) | {name: as_text(value) for name, value in (run.env or {}).items()}
    timeout = run.timeout or ("never" if run.background else DEFAULT_EXEC_TIMEOUT)
    positive_seconds(timeout, "timeout")
    return {
        "op": "run",
        "arg": argv,
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": run.cwd,
        "user": run.user,
        "timeout": whole_ms(duration_ms(timeout, "timeout")),
        **(run.terminal.model_dump() if run.terminal else {}),
        "background": run.background,
        "label": run.background and " ".join(argv)[: LIMITS.process_command_characters + 1],
        "input": base64.b64decode(run.stdin) if run.stdin else None,
    }


def as_text(value: str | float | bool) -> str:
    """As a host would write it: `true`, and `8080`."""
    if isinstance(value, str):
        return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def whole_ms(time_ms: float) -> int | None:
    return None if time_ms > SAFE_INTEGER else math.ceil(time_ms)


def exit_of(fields: Fields) -> ExecExit:
    return ExecExit(
        exit_code=fields.number("code", most=255),
        signal=fields.text("signal", ".{0,16}") if "signal" in fields else None,
        timed_out="timedOut" in fields,
        oom_killed="oomKilled" in fields,
    )


def process_of(fields: Fields) -> Process:
    return Process(
        id=fields.text("id", NAME.pattern),
        pid=fields.number("pid"),
        command=fields.text("label")[: LIMITS.process_command_characters],
        started_at=from_microseconds(fields.number("startedAt", most=LATEST_MS) * 1000),
        output_bytes=fields.number("outputBytes"),
        exit=exit_of(fields) if "code" in fields else None,
    )
