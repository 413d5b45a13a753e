"""The agent of the clients' tests. The first word of a message is an order."""

import hashlib
import os

import torpor_agent

seen = []


@torpor_agent.serve
def handle(message):
    order, _, argument = message.data.decode(errors="replace").partition(" ")
    seen.append(message.id)
    if order == "fail" and not os.path.exists("/root/mended"):
        raise RuntimeError("told to fail")
    if order == "stream":
        for word in argument.split():
            message.chunk(word)
    if order == "wait":
        return {"signal": message.wait(argument, timeout="1h").data}
    if order == "act":
        print("acting", flush=True)
        message.publish("told you")
        message.set_timer("later", "tick", after="1h")
        message.effect("pay", lambda key: {"paid": 5})
    if order == "doubt":
        message.effect("ship", lambda key: 1 / 0)
    digest = hashlib.sha256(message.data).hexdigest()
    return {"count": len(seen), "digest": digest, "headers": dict(message.headers)}
