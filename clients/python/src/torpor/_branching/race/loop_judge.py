"""A judge that needs no model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torpor._branching.race.judge import Turn
from torpor._values.duration import Duration, positive_seconds
from torpor._values.names import sha256
from torpor._values.parsing import whole_number

LONGEST_CYCLE = 8
# What differs between two runs of the same work, such as times. Other numbers matter: "4 failed" after "5 failed" is
# progress.
NOISE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,]{0,16}Z?|\b\d\d?:\d\d:\d\d[\d.,]{0,10}"
    r"|\b\d{1,9}(\.\d{1,9})? ?([mµun]?s|secs?|seconds?)\b"
    r"|\b0x[\da-f]{6,16}\b|\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b"
    r"|/tmp/(tmp|pytest-)[\w./-]{1,80}"
    r'|\b(attempt|retry|try|turn|iteration|pid|duration_ms)[ :=#"]{1,4}[\d.]{1,20}',
    re.IGNORECASE | re.ASCII,
)
TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)")
fingerprints: WeakKeyDictionary[Turn, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class LoopJudge:
    repeats: int
    stale_turns: int
    silence: Duration

    def __call__(self, turns: Sequence[Turn], branch: str = "") -> str | None:
        seen = [fingerprint_of(turn) for turn in turns]
        for period in range(1, LONGEST_CYCLE + 1):
            if len(seen) >= period and seen[-period * self.repeats :] == seen[-period:] * self.repeats:
                return f"looping: the same {'turn' if period == 1 else f'{period} turns'} {self.repeats} times in a row"
        is_stale = len(seen) > self.stale_turns and set(seen[-self.stale_turns :]) <= set(seen[: -self.stale_turns])
        return f"stalled: nothing new in {self.stale_turns} turns" if is_stale else None


def loop_judge(*, repeats: int = 3, stale_turns: int = 12, silence: Duration = "5m") -> LoopJudge:
    """Stops a branch that goes round a cycle of up to 8 turns `repeats` times, does nothing new, or falls silent."""
    positive_seconds(silence, "silence")
    return LoopJudge(whole_number(repeats, "repeats", 2, 8), whole_number(stale_turns, "stale_turns", 2, 48), silence)


def fingerprint_of(turn: Turn) -> str:
    if (found := fingerprints.get(turn)) is None:
        text = NOISE.sub("#", TERMINAL_CODES.sub("", f"{turn.input}\0{turn.output}"))
        found = fingerprints[turn] = sha256(" ".join(text.split()))
    return found
