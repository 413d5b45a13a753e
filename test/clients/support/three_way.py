"""Merges each scenario of three-way.test.js that comes on stdin, and prints the outcomes in that test's form."""

import asyncio
import hashlib
import json
import sys
from pathlib import Path

from torpor import MergeConflictError
from torpor._branching.merge.side import FolderJob, Version, touched_paths
from torpor._branching.merge.three_way import ThreeWay
from torpor._workbench.file_calls import Item

job = FolderJob(".", Path(sys.argv[1]), (), {})


def version_of(path, entry):
    item = Item(path, entry["type"], entry["mode"], changed_ns=entry["changedNs"], target=entry["target"])
    if "content" not in entry:
        return Version(item)
    file = Path(entry["content"]["file"])
    return Version(item, file, hashlib.sha256(file.read_bytes()).hexdigest())


def describe(version):
    item = version.item
    return [item.type, item.mode, version.file.read_text() if version.file else item.target]


async def outcome_of(scenario):
    base, parent, branch = (
        {path: version_of(path, entry) for path, entry in side.items()} for side in scenario["sides"]
    )
    try:
        result = await ThreeWay(base, parent, branch, job).merge(
            touched_paths(base, branch), lambda _: scenario["answer"]
        )
    except MergeConflictError as error:
        return [[each.path, each.kind, each.marked] for each in error.conflicts]
    return {path: version and describe(version) for path, version in result.items()}


print(json.dumps([asyncio.run(outcome_of(scenario)) for scenario in json.load(sys.stdin)]))
