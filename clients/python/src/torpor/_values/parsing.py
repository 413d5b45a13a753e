"""Checks what callers give and what the bus answers. No error quotes a value, as one may be secret."""

import json
import os
from collections.abc import Mapping
from datetime import timedelta
from itertools import groupby, islice
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from torpor._errors import ErrorCode, TorporError, invalid, quote
from torpor._generated.contract import LIMITS, PATTERN_ADVICE
from torpor._values.duration import duration_text
from torpor._values.model import Body, Model, wire_name
from torpor.models import ErrorBody

MAX_ISSUES = 5
MIB = 1024 * 1024
M = TypeVar("M", bound=BaseModel)


class Stored(Model):
    format: int


class Failure(Model):
    error: ErrorBody


def parse(model: type[M], value: object, what: str, code: ErrorCode = "internal") -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        by_field = groupby(error.errors(), lambda issue: issue["loc"][:1])
        reasons = [describe(model, list(issues)) for _, issues in islice(by_field, MAX_ISSUES)]
        raise TorporError(code, f"Invalid {what}: {'; '.join(reasons)}.") from None


def describe(model: type[BaseModel], issues: list[ErrorDetails]) -> str:
    """A value that fits no member of a union has an issue for each. One about its content says the most."""
    issue = next((each for each in issues if not each["type"].endswith(("_type", "_parsing"))), None)
    place = (issue or issues[0])["loc"]
    name = str(place[0]) if place else ""
    if issue and issue["type"] == "extra_forbidden":
        return f"unknown field {quote('.'.join(map(str, place)))} (remove it or check its spelling)"
    if issue:
        return f"{quote(name)}: {PATTERN_ADVICE.get(str(issue.get('ctx', {}).get('pattern')), issue['msg'])}"
    checks = model.model_fields[name].metadata if name in model.model_fields else []
    advice = [PATTERN_ADVICE[each.pattern] for each in checks if getattr(each, "pattern", None) in PATTERN_ADVICE]
    kinds = dict.fromkeys(each["msg"].removeprefix("Input should be ").partition(",")[0] for each in issues)
    return ": ".join([quote(name), f"expected {' or '.join(kinds)}", *advice])


def parse_body(model: type[M], fields: Mapping[str, object], what: str) -> M:
    """Checks a request. A field that is None counts as left out."""
    given = {name: plain(value) for name, value in fields.items() if value is not None}
    return parse(model, given, what, "invalid_request")


def plain(value: object) -> object:
    if isinstance(value, timedelta):
        return duration_text(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def encode_body(body: Body, what: str) -> bytes:
    return encode_json(wire_fields(body), what)


def wire_fields(body: Body) -> dict[str, object]:
    given = {wire_name(name): value for name, value in body if name in body.model_fields_set}
    return {name: wire_fields(value) if isinstance(value, Body) else value for name, value in given.items()}


def encode_json(value: object, what: str = "request") -> bytes:
    """Also takes what pydantic can write as JSON, such as its models, dataclasses and times."""
    try:
        text = json.dumps(value, default=to_jsonable_python, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        message = f"The {what} is nested deeper than the limit of {LIMITS.depth} levels, so flatten it."
        raise TorporError("invalid_request", message) from None
    except (TypeError, ValueError) as error:
        message = f"The {what} cannot be written as JSON, so remove any cycle, NaN or object of another kind."
        raise TorporError("invalid_request", message) from error
    return text.encode(errors="backslashreplace")


def decode_json(data: bytes, what: str) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise TorporError("internal", f"Invalid {what}: malformed JSON. It must be one JSON object.") from None


def parse_json(model: type[M], data: bytes, what: str) -> M:
    return parse(model, decode_json(data, what), what)


def parse_stored(model: type[M], data: bytes, what: str) -> M:
    """Reads something that Torpor stored. A later format raises `incompatible`."""
    value = decode_json(data, what)
    if (found := parse(Stored, value, what).format) > 1:
        raise TorporError("incompatible", f"The {what} has format {found}; this release reads 1. Upgrade Torpor.")
    return parse(model, value, what)


def unwrap(model: type[M], data: bytes, what: str) -> M:
    """Reads `{"ok": true, ...}`, and raises the error of `{"ok": false, "error": ...}`."""
    value = decode_json(data, what)
    if isinstance(value, dict) and value.get("ok") is False:
        raise TorporError(parse(Failure, value, what).error)
    return parse(model, value, what)


def decode_text(data: bytes, what: str) -> str:
    """Decodes a user's file, without its byte order mark, and with Unix's line ends."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise TorporError("invalid_request", f"{what} is not UTF-8. Save it as UTF-8.") from None


def whole_number(value: int, what: str, least: int, most: int = 2**53 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        limit = f"{least} or more" if most == 2**53 - 1 else f"from {least} to {most}"
        raise invalid(what, f"give a whole number, {limit}")
    return value


def one_of(value: str, what: str, *choices: str) -> None:
    if value not in choices:
        raise invalid(what, f"use one of {', '.join(map(quote, choices))}")
