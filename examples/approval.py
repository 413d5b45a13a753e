"""An agent that asks before it acts, sleeps while it waits, and acts once."""

import torpor_agent


def place_order(idempotency_key):
    return idempotency_key  # A real one would call a shop, and pass the key on.


@torpor_agent.serve
def handle(message):
    message.publish(f"May I order {message.text()}?")
    if message.wait(f"approve/{message.text()}", timeout="7d").data is not True:
        return f"Not ordered: {message.text()}"
    return f"Ordered {message.text()}, as {message.effect('order', place_order)}"
