from dataclasses import dataclass

from torpor._bus.connection import Bus
from torpor._calls import lists
from torpor._calls.status import collect, get_vm
from torpor.models import VmState


@dataclass(frozen=True)
class Tree:
    """A VM and the forks that descend from it."""

    name: str
    uid: str
    state: VmState
    snapshot: str | None
    """The snapshot that this VM was forked from, or None for a first ancestor."""
    forks: list["Tree"]
    """The VM's own forks, oldest first."""


async def tree(bus: Bus, name: str, limit: int | None) -> list[Tree]:
    """A family has several roots if a VM was forked from the snapshot of a VM that was already deleted."""
    own = await get_vm(bus, name)
    family = await collect(lists.forks(bus, name, "family"), limit)
    nodes = {fork.uid: Tree(fork.name, fork.uid, fork.state, fork.parent.snapshot, []) for fork in family}
    roots = []
    for fork in family:
        if (parent := fork.parent).uid not in nodes:
            found = await get_vm(bus, parent.vm)
            nodes[parent.uid] = Tree(
                parent.vm, parent.uid, found.state if found.uid == parent.uid else "deleted", None, []
            )
            roots.append(nodes[parent.uid])
        nodes[parent.uid].forks.append(nodes[fork.uid])
    return roots or [Tree(name, own.uid, own.state, own.parent.snapshot if own.parent else None, [])]
