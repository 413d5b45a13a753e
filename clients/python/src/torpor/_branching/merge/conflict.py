from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypedDict

from torpor._concurrency.tasks import MaybeAwaitable
from torpor._errors import TorporError, quote

MAX_NAMED_PATHS = 5


@dataclass(frozen=True)
class Conflict:
    """A path that both the parent and the branch changed, in ways that cannot be merged."""

    path: str
    """Relative to the merged folder."""
    kind: Literal["content", "deleted", "type"]
    """Both edited it, one edited it and the other deleted it, or they gave it different types."""
    base: str | None = None
    """The text at the time of the fork. Like `parent` and `branch`, it is set only for a text file of up to 1 MiB."""
    parent: str | None = None
    branch: str | None = None
    marked: str | None = None
    """The merged text, with Git's markers around the conflicts, if it is UTF-8."""


class NewContent(TypedDict):
    content: str | bytes


Resolution = Literal["parent", "branch"] | NewContent | None
"""Takes one side's version with everything under it, or writes a file. None leaves the conflict."""
Resolver = Callable[[Conflict], MaybeAwaitable[Resolution]]


class MergeConflictError(TorporError):
    """A merge had unresolved conflicts, and changed nothing."""

    def __init__(self, conflicts: list[Conflict]) -> None:
        named = ", ".join(quote(each.path) for each in conflicts[:MAX_NAMED_PATHS])
        more = f" and {len(conflicts) - MAX_NAMED_PATHS} more" if len(conflicts) > MAX_NAMED_PATHS else ""
        problem = f"The parent and the branch both changed {named}{more}."
        super().__init__("conflict", f"{problem} Nothing was merged. Resolve that, and merge again.")
        self.conflicts = conflicts
