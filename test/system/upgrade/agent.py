"""An agent on the released library. A message is one word, and the answer has the ids of all that it has handled."""

import os

import torpor_agent as torpor

seen = []


def fail(_):
    if not os.path.exists("/root/mended"):
        error = RuntimeError("told to fail")
        error.retry = False
        raise error


ORDERS = {
    "count": lambda _: None,
    "fail": fail,
    "pay": lambda _: torpor.effect("charge", lambda key: os.urandom(8).hex()),
    "publish": lambda message: message.publish(message.id),
    "soon": lambda message: message.set_timer("soon", "ring", after="10s"),
    "later": lambda message: message.set_timer("later", "ring", after="24h"),
    "wait": lambda message: message.wait("approval").data,
}


@torpor.serve
def handle(message):
    result = message.publish("rang") if message.timer else ORDERS[message.text()](message)
    seen.append(message.timer or message.id)
    return {"result": result, "seen": seen}
