"""Durations and times, as people write them. docs/protocol.md has the forms."""

import math
import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from fractions import Fraction
from itertools import pairwise

from pydantic import AwareDatetime, TypeAdapter

from torpor._errors import TorporError, invalid, quote

Duration = str | timedelta
"""A `timedelta`, or text such as `"500ms"`, `"1h30m"` or `"never"`."""
Moment = datetime | Duration
"""A time with its zone, as a `datetime` or as ISO text, or a duration that says how long ago."""

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
UNITS = {
    604_800_000: "w wk wks week weeks",
    86_400_000: "d day days",
    3_600_000: "h hr hrs hour hours",
    60_000: "m min mins minute minutes",
    1000: "s sec secs second seconds",
    1: "ms msec msecs millisecond milliseconds",
}
UNIT_MS = {name: unit_ms for unit_ms, names in UNITS.items() for name in names.split()}
MAX_CHARACTERS = 100
PART = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]+)"
WHOLE = re.compile(rf"{PART}(,?(\s+and\s)?\s*{PART})*")
# Other programs read "1M" as a month.
LONE_CAPITAL_M = re.compile(r"\s*[0-9.]+\s*M\s*")
HINT = 'use a duration such as "500ms", "30s", "1h30m", "7d" or "never", or a timedelta'


def duration_text(duration: Duration) -> str:
    if not isinstance(duration, timedelta):
        return duration
    total_ms = -(-duration // timedelta(milliseconds=1))
    unit = next(name for name in ("d", "h", "m", "s", "ms") if total_ms % UNIT_MS[name] == 0)
    return f"{total_ms // UNIT_MS[unit]}{unit}"


def duration_ms(duration: Duration, what: str) -> float:
    """`never` is infinite, and a fraction of a millisecond is rounded up."""
    written = duration_text(duration)
    if not isinstance(written, str):
        raise invalid(what, f"{HINT} (each number needs a unit)")
    text = written.strip().lower()
    if text == "never":
        return math.inf
    if len(text) > MAX_CHARACTERS or not WHOLE.fullmatch(text) or LONE_CAPITAL_M.fullmatch(written):
        raise invalid(what, HINT)
    parts = [(Fraction(count), UNIT_MS.get(unit, 0)) for count, unit in re.findall(PART, text)]
    if not all(unit for _, unit in parts) or any(one[1] <= other[1] for one, other in pairwise(parts)):
        raise invalid(what, f"{HINT} (give each unit once, with the longest first, and none above weeks)")
    return math.ceil(sum((count * unit for count, unit in parts), Fraction()))


def positive_seconds(duration: Duration, what: str) -> float:
    if (total_ms := duration_ms(duration, what)) == 0:
        raise invalid(what, "must be above zero")
    return total_ms / 1000


def to_time(moment: Moment, what: str) -> datetime:
    """A time without a zone is refused, as the reader and the writer may be in different zones."""
    with suppress(ValueError, OverflowError, TorporError):
        if isinstance(moment, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", moment):
            moment += "T00:00Z"
        if isinstance(moment, datetime) or (isinstance(moment, str) and re.match(r"\d{4}-", moment)):
            return TypeAdapter[datetime](AwareDatetime).validate_python(moment).astimezone(timezone.utc)
        return datetime.now(timezone.utc) - timedelta(milliseconds=duration_ms(moment, what))
    remedy = 'use a datetime with a zone, a time such as "2026-03-01T12:00:00Z", a date, or a duration such as "2h"'
    raise invalid(quote(what), remedy)


def from_microseconds(time_us: int) -> datetime:
    return EPOCH + timedelta(microseconds=time_us)


def to_microseconds(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)
