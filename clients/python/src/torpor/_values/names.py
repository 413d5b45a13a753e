"""Names and ids. Each is checked before it becomes part of a subject, where a `*` or a `.` would reach other VMs."""

import hashlib
import re
import uuid

from torpor._errors import invalid

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
UNREADABLE_NAME = "_"
"""Takes the place, in a subject, of a name that could not be read."""


def is_name(text: object) -> bool:
    return isinstance(text, str) and NAME.fullmatch(text) is not None


def parse_name(text: str, what: str = "VM name") -> str:
    if not is_name(text):
        raise invalid(what, 'use 1 to 63 letters, digits, "_" or "-", with a letter or digit first')
    return text


def token(name: str | None) -> str:
    """One token of a subject. None matches any."""
    if name is None:
        return "*"
    return name if name == UNREADABLE_NAME else parse_name(name, "name")


def to_request_id(given: str | None) -> str:
    """Makes up an id if there is none. One that is not a valid name is hashed, so that repeats still match."""
    if given is None:
        return str(uuid.uuid4())
    if not isinstance(given, str):
        raise invalid("id", "give a string")
    return given if is_name(given) else f"h-{sha256(given)[:40]}"


def step_id(call_id: str, step: str) -> str:
    """The id of one step of a call that makes several requests, so that the whole call is safe to repeat."""
    return sha256(f"{call_id}\n{step}")[:20]


def valid_traceparent(text: str | None) -> str | None:
    return text if text and re.fullmatch(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", text) else None


def sha256(text: str) -> str:
    return hashlib.sha256(to_utf8(text)).hexdigest()


def to_utf8(text: str) -> bytes:
    """Half of a surrogate pair becomes U+FFFD, as in JavaScript, so both clients derive the same ids."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
