"""The async client. Its errors and plain results are those of the package `torpor`."""

from torpor._branching.race import model_judge as _model_judge
from torpor._calls.control import Control
from torpor._calls.subscriptions import Subscription
from torpor._client import Torpor
from torpor._connect import connect_async as connect
from torpor._handle import Branch, Child, Forked, VmHandle
from torpor._workbench.background import BackgroundCommand
from torpor._workbench.command import Command
from torpor._workbench.forward import Forward
from torpor._workbench.pty import Terminal
from torpor._workbench.watch import Watch

__all__ = [
    "BackgroundCommand",
    "Branch",
    "Child",
    "Command",
    "Control",
    "Forked",
    "Forward",
    "Subscription",
    "Terminal",
    "Torpor",
    "VmHandle",
    "Watch",
    "connect",
    "model_judge",
]

model_judge = _model_judge.off_the_loop(_model_judge.model_judge)
