"""The library for agents in Python. Every guest has it, and it needs only the standard library.

For example:

    import torpor_agent

    @torpor_agent.serve
    def handle(message):
        return "You said " + message.text()
"""

from ._actions import delete_child, delete_timer, effect, fork, post, publish, set_timer, spawn, timers
from ._api import AgentError, Cancelled, generation, secret
from ._lifecycle import hold, on_cancel, on_resume, on_secrets, on_suspend, sleep
from ._message import Message
from ._other_agents import Answer, CallError, Posted
from ._serve import serve

__all__ = [
    "AgentError",
    "Answer",
    "CallError",
    "Cancelled",
    "Message",
    "Posted",
    "delete_child",
    "delete_timer",
    "effect",
    "fork",
    "generation",
    "hold",
    "on_cancel",
    "on_resume",
    "on_secrets",
    "on_suspend",
    "post",
    "publish",
    "secret",
    "serve",
    "set_timer",
    "sleep",
    "spawn",
    "timers",
]
