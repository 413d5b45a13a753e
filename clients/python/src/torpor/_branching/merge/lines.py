"""Compares and merges texts by lines with difflib, and changes no encoding or line ending."""

import io
from collections import Counter
from difflib import Match, SequenceMatcher
from itertools import accumulate

# A comparison's time grows with the pairs of equal lines that it looks at.
MAX_PAIRS = 20_000_000
MAX_EDITS = 5000


class TooSlowError(Exception):
    pass


class Matcher(SequenceMatcher[bytes]):
    """Gives up instead of taking minutes over a text that repeats itself."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new, autojunk=False)
        counts = Counter(new)
        self._pairs_before = [0, *accumulate(counts[line] + 1 for line in old)]
        self._pairs = 0

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        self._pairs += self._pairs_before[-1 if ahi is None else ahi] - self._pairs_before[alo]
        if self._pairs > MAX_PAIRS:
            raise TooSlowError
        return super().find_longest_match(alo, ahi, blo, bhi)


def lines_of(text: bytes) -> list[bytes]:
    """Unlike `splitlines`, this takes a lone carriage return for part of a line."""
    return io.BytesIO(text).readlines()


def unified_diff(old_name: str, new_name: str, old_text: bytes, new_text: bytes) -> str | None:
    """None if the texts differ too much. difflib's own has no limit, and no mark for a missing last line break."""
    old, new = lines_of(old_text), lines_of(new_text)
    try:
        matcher = Matcher(old, new)
        if len(old) + len(new) - 2 * sum(block.size for block in matcher.get_matching_blocks()) > MAX_EDITS:
            return None
    except TooSlowError:
        return None
    patch = []
    for hunk in matcher.get_grouped_opcodes(3):
        patch.append(b"@@ -%s +%s @@\n" % (span(hunk[0][1], hunk[-1][2]), span(hunk[0][3], hunk[-1][4])))
        for tag, old_start, old_end, new_start, new_end in hunk:
            patch += [(b" " if tag == "equal" else b"-") + line for line in old[old_start:old_end]]
            patch += [b"+" + line for line in new[new_start:new_end] if tag != "equal"]
    body = b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in patch)
    return f"--- {old_name}\n+++ {new_name}\n{body.decode(errors='replace')}"


def span(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def merge_text(base: bytes, parent: bytes, branch: bytes) -> tuple[bytes, bool] | None:
    """Returns the merged text and whether it is free of conflicts, or None if that would take too long."""
    old, ours, theirs = lines_of(base), lines_of(parent), lines_of(branch)
    try:
        in_ours, in_theirs = kept_lines(old, ours), kept_lines(old, theirs)
    except TooSlowError:
        return None
    # The lines that both sides kept cut the texts into regions, each of which is merged alone.
    anchors = [(at, in_ours[at], in_theirs[at]) for at in sorted(in_ours.keys() & in_theirs.keys())]
    merged, is_clean, starts = [], True, (0, 0, 0)
    for ends in [*anchors, (len(old), len(ours), len(theirs))]:
        was, mine, other = (b"".join(side[a:b]) for side, a, b in zip((old, ours, theirs), starts, ends, strict=True))
        if was in (mine, other) or mine == other:
            merged.append(other if mine == was else mine)
        else:
            merged.append(b"<<<<<<< parent\n%s=======\n%s>>>>>>> branch\n" % (ended(mine), ended(other)))
            is_clean = False
        merged += old[ends[0] : ends[0] + 1]
        starts = (ends[0] + 1, ends[1] + 1, ends[2] + 1)
    return b"".join(merged), is_clean


def kept_lines(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """Where each old line that was kept is in the new text."""
    return {at + step: to + step for at, to, size in Matcher(old, new).get_matching_blocks() for step in range(size)}


def ended(text: bytes) -> bytes:
    return text + b"\n" if text and not text.endswith(b"\n") else text
