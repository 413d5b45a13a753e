"""The status of a VM, with what a command adds to it."""

from torpor._values.parsing import M
from torpor.models import ErrorBody, Vm, VmPromoteResult, VmRestoreResult, VmSignalResult, WentBackTo


class Restored(Vm):
    """A VM after a restore or a promotion."""

    replaced: str | None = None
    """The snapshot that holds the VM's previous state. A plain wake replaces nothing, and has none."""
    replaced_error: ErrorBody | None = None
    """Why the previous state could not be captured. `replaced` is then the last snapshot that the VM had."""
    went_back_to: WentBackTo | None = None
    """The snapshot that a restore with `at` chose, and when it was taken."""


class Signalled(Vm):
    """A VM after a signal."""

    was_waiting: bool | None = None
    """False if the signal was stored for the next wait on its key."""


def flattened(view: type[M], result: VmRestoreResult | VmPromoteResult | VmSignalResult) -> M:
    return view.model_validate(result.model_dump(exclude_unset=True) | result.vm.model_dump(exclude_unset=True))
