"""The one error class of the client."""

import json
from typing import Literal, get_args

from torpor.models import ErrorBody

RetryableCode = Literal["bus_unavailable", "disk_full", "machine_failed", "no_host", "queue_full", "timeout"]
ErrorCode = (
    RetryableCode
    | Literal[
        "cancelled",
        "command_failed",
        "conflict",
        "forbidden",
        "incompatible",
        "internal",
        "interrupted",
        "invalid_request",
        "not_found",
        "too_large",
        "unsupported",
    ]
)
"""The codes that the client raises by itself. A host has more, and says of each whether it is retryable."""


class TorporError(Exception):
    """A request that Torpor refused or that failed. If `retryable`, the same request with a new id may succeed."""

    code: str
    message: str
    retryable: bool

    def __init__(self, error: ErrorCode | ErrorBody, message: str = "") -> None:
        if isinstance(error, str):
            error = ErrorBody(code=error, message=message, retryable=error in get_args(RetryableCode))
        self.code, self.message, self.retryable = error.code, message or error.message, error.retryable
        super().__init__(self.message)

    def __reduce__(self) -> tuple[object, ...]:
        # Process pools and task queues pickle errors, and the default would call each subclass with only the message.
        return rebuilt, (type(self), self.message), self.__dict__


def rebuilt(kind: type[TorporError], message: str) -> TorporError:
    return kind.__new__(kind, message)


def has_code(error: BaseException | None, *codes: str) -> bool:
    return isinstance(error, TorporError) and error.code in codes


def reworded(error: BaseException, message: str) -> TorporError:
    """An error with the code of `error`, or else `internal`, and another message."""
    if not isinstance(error, TorporError):
        return TorporError("internal", message)
    return TorporError(ErrorBody(code=error.code, message=message, retryable=error.retryable))


def invalid(what: str, reason: str) -> TorporError:
    return TorporError("invalid_request", f"Invalid {what}: {reason}.")


def quote(text: str) -> str:
    """Shortens and escapes a user's text, for use in an error message."""
    shown = json.dumps(f"{text[:80]}…" if len(text) > 80 else text, ensure_ascii=False)
    return shown.encode(errors="backslashreplace").decode()
