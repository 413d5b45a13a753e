"""Works out what the parent's folder should become. It changes no VM, and writes merged files to the local spool."""

import asyncio
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from posixpath import dirname

from torpor._branching.merge.conflict import Conflict, MergeConflictError, Resolution, Resolver
from torpor._branching.merge.lines import merge_text
from torpor._branching.merge.side import FolderJob, Version, Versions, is_file, is_folder, is_same, touched_paths
from torpor._concurrency.streams import to_bytes
from torpor._concurrency.tasks import settled
from torpor._errors import invalid

MergeResult = dict[str, Version | None]
"""The new version of each path that must change in the parent, or None to remove it."""


@dataclass(frozen=True)
class ThreeWay:
    base: Versions
    parent: Versions
    branch: Versions
    job: FolderJob
    result: MergeResult = field(default_factory=dict)

    async def merge(self, paths: list[str], resolve: Resolver | None) -> MergeResult:
        """`paths` are those that the branch changed. Their files have been fetched from each side."""
        touched = touched_paths(self.base, self.parent)
        by_parent = {path for path in touched if not is_same(self.base.get(path), self.parent.get(path))}
        around_parent, by_branch = with_folders(by_parent), set(paths)
        conflicts: list[Conflict] = []
        decided: set[str] = set()
        for path in sorted(with_folders(paths)):
            if dirname(path) in decided:
                decided.add(path)
                continue
            ours, theirs = self.parent.get(path), self.branch.get(path)
            if not (ours and theirs and is_folder(ours) != is_folder(theirs) and path in around_parent):
                if path not in by_branch or is_same(ours, theirs):
                    continue
                if path not in by_parent:
                    self.result[path] = theirs
                # A folder's own mode is not worth a conflict, and what is in it is merged path by path.
                if path not in by_parent or is_folder(ours or theirs):
                    continue
            if isinstance(merged := await asyncio.to_thread(self._merge_files, path), Version):
                self.result[path] = merged
                continue
            decided.add(path)
            if (answer := await settled(resolve(merged)) if resolve else None) is None:
                conflicts.append(merged)
            self._apply(path, answer)
        if conflicts:
            raise MergeConflictError(conflicts)
        self._keep_folders()
        return {path: each for path, each in self.result.items() if not is_same(self.parent.get(path), each)}

    def _merge_files(self, path: str) -> Version | Conflict:
        old, ours, theirs = sides = [each.get(path) for each in (self.base, self.parent, self.branch)]
        texts = [each.text() if each else None for each in sides]
        shown = [None if each is None else each.decode(errors="replace") for each in texts]
        if not ours or not theirs:
            return Conflict(path, "deleted", *shown)
        conflict = Conflict(path, "content" if ours.item.type == theirs.item.type else "type", *shown)
        if not is_file(ours) or not is_file(theirs):
            return conflict
        mode = theirs.item.mode if old and ours.item.mode == old.item.mode else ours.item.mode
        old_digest = old.digest if old else None
        if ours.digest in (old_digest, theirs.digest) or theirs.digest == old_digest:
            taken = theirs if ours.digest in (old_digest, theirs.digest) else ours
            return replace(taken, item=replace(taken.item, mode=mode))
        was, mine, other = texts[0] if is_file(old) else b"", texts[1], texts[2]
        if was is None or mine is None or other is None or not (merged := merge_text(was, mine, other)):
            return conflict
        if merged[1]:
            return self._as_file(ours, merged[0], mode)
        # A resolver may write this text back, and a file in another encoding would be damaged as a string.
        with suppress(UnicodeDecodeError):
            return replace(conflict, marked=merged[0].decode())
        return conflict

    def _apply(self, path: str, answer: Resolution) -> None:
        if answer is None or answer == "parent":
            return
        self.result.update(dict.fromkeys(under(self.parent, path)))
        if answer == "branch":
            self.result.update({inner: self.branch.get(inner) for inner in [path, *under(self.branch, path)]})
        elif isinstance(answer, dict) and "content" in answer:
            like = max(filter(None, (self.parent.get(path), self.branch.get(path))), key=is_file)
            mode = like.item.mode if is_file(like) else 0o644
            self.result[path] = self._as_file(like, to_bytes(answer["content"]), mode)
        else:
            raise invalid(f"resolution of {path}", 'give "parent", "branch" or {"content": ...}')

    def _as_file(self, like: Version, data: bytes, mode: int) -> Version:
        (file := self.job.new_file()).write_bytes(data)
        item = replace(like.item, type="file", mode=mode, size=len(data), target="")
        return Version(item, file, hashlib.sha256(data).hexdigest())

    def _keep_folders(self) -> None:
        """A folder that one side deleted stays if the other has put something in it."""

        def final(path: str) -> Version | None:
            return self.result.get(path, self.parent.get(path))

        for path in [each for each in [*self.parent, *self.result] if final(each)]:
            folder = dirname(path)
            while folder and not final(folder):
                self.result[folder] = next(filter(is_folder, (self.parent.get(folder), self.branch.get(folder))), None)
                folder = dirname(folder)
            if "/" in path and not is_folder(final(dirname(path))):
                raise MergeConflictError([Conflict(dirname(path), "type")])


def with_folders(paths: Iterable[str]) -> set[str]:
    """The paths, and every folder above them."""
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = dirname(path)
    return found


def under(versions: Versions, path: str) -> list[str]:
    return [inner for inner in versions if inner.startswith(f"{path}/")] if is_folder(versions.get(path)) else []
