"""The client of Torpor. `connect` gives the sync client, and `torpor.aio.connect` the async one.

`torpor.models` has what Torpor answers, such as a `Vm` or an event, and `torpor.options` the keyword arguments.
"""

from torpor import aio, models, options
from torpor._branching.merge.conflict import Conflict, MergeConflictError, Resolution
from torpor._branching.merge.diff import Change
from torpor._branching.race.branch_runner import Outcome, Score
from torpor._branching.race.judge import Turn
from torpor._branching.race.loop_judge import loop_judge
from torpor._branching.race.model_judge import model_judge
from torpor._branching.race.race import RaceResult
from torpor._branching.tree import Tree
from torpor._bus.event_reader import StreamSpan
from torpor._bus.letters import LetterContent
from torpor._calls.events import StoredEvent
from torpor._calls.live_exec import ExecResult
from torpor._calls.messages import Chunk, Reply
from torpor._calls.outbound_letters import OutboundLetterContent
from torpor._calls.status import VmPage
from torpor._calls.subscriptions import Delivery, Said
from torpor._calls.views import Restored, Signalled
from torpor._calls.webhooks import WebhookDetails
from torpor._connect import connect
from torpor._errors import TorporError
from torpor._generated.sync import (
    BackgroundCommand,
    Branch,
    Child,
    Command,
    Control,
    Forked,
    Forward,
    Subscription,
    Terminal,
    Torpor,
    VmHandle,
    Watch,
)
from torpor._values.duration import Duration
from torpor._workbench.command import CommandExitError, CommandResult
from torpor._workbench.copy import Copied, Progress
from torpor._workbench.reading import FileInfo
from torpor._workbench.watch import FileEvent

__all__ = [
    "BackgroundCommand",
    "Branch",
    "Change",
    "Child",
    "Chunk",
    "Command",
    "CommandExitError",
    "CommandResult",
    "Conflict",
    "Control",
    "Copied",
    "Delivery",
    "Duration",
    "ExecResult",
    "FileEvent",
    "FileInfo",
    "Forked",
    "Forward",
    "LetterContent",
    "MergeConflictError",
    "OutboundLetterContent",
    "Outcome",
    "Progress",
    "RaceResult",
    "Reply",
    "Resolution",
    "Restored",
    "Said",
    "Score",
    "Signalled",
    "StoredEvent",
    "StreamSpan",
    "Subscription",
    "Terminal",
    "Torpor",
    "TorporError",
    "Tree",
    "Turn",
    "VmHandle",
    "VmPage",
    "Watch",
    "WebhookDetails",
    "aio",
    "connect",
    "loop_judge",
    "model_judge",
    "models",
    "options",
]
