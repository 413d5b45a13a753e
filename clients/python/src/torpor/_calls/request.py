"""The options that every request takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from torpor._errors import TorporError, quote
from torpor._values.duration import Duration
from torpor.options import RequestOptions

DEFAULT_WAIT = "5m"
NAMES = ("id", "wait", "traceparent")


@dataclass(frozen=True)
class Request:
    id: str | None = None
    wait: Duration | None = None
    traceparent: str | None = None

    @classmethod
    def of(cls, method: str, options: Mapping[str, object]) -> "Request":
        """Refuses any other option. Without a type checker nothing else would, and the result would be wrong."""
        assert_known(method, options, *NAMES)
        return cls(**cast(RequestOptions, options))

    @classmethod
    def split(cls, options: Mapping[str, object], /, **arguments: object) -> tuple[dict[str, object], "Request"]:
        """Returns a command's body, made of `arguments` and the other options. Its model refuses a misspelt one."""
        if taken := options.keys() & arguments.keys():
            raise TorporError("invalid_request", f"There is no option {quote(min(taken))} here. Remove it.")
        request = cls.of("", {name: value for name, value in options.items() if name in NAMES})
        return {name: value for name, value in options.items() if name not in NAMES} | arguments, request

    def wait_or(self, default: Duration) -> Duration:
        return default if self.wait is None else self.wait


def assert_known(method: str, options: Mapping[str, object], *known: str) -> None:
    if unknown := options.keys() - set(known):
        raise TorporError("invalid_request", f"{method}() has no option {quote(min(unknown))}. Check its spelling.")
