"""Starts an agent and talks to it, with nats-py and nothing of Torpor's.

NATS_URL=$(torpor url) python3 examples/publisher.py NAME TEXT
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

import nats

WAIT_SECONDS = 300


async def ask(connection, subject, body, outcomes):
    """A stored subject answers with JetStream's receipt, so listen for the outcome first."""
    request_id = str(uuid.uuid4())
    subscription = await connection.subscribe(f"{outcomes}.{request_id}", max_msgs=1)
    await connection.jetstream().publish(subject, body, headers={"Torpor-Id": request_id})
    return await subscription.next_msg(timeout=WAIT_SECONDS)


async def main(vm, text):
    async with await nats.connect(os.environ["NATS_URL"]) as connection:
        agent = Path(__file__).with_name("counter.py").read_text()
        # The same request again succeeds, and leaves the VM as it is.
        create = json.dumps({"vm": vm, "command": ["python3", "-c", agent]}).encode()
        result = json.loads((await ask(connection, "vm.create", create, "result.*")).data)
        if not result["ok"]:
            return result["error"]["message"]

        reply = await ask(connection, f"vm.inbox.{vm}", text.encode(), f"vm.reply.{vm}")
        if "Torpor-Error" in reply.headers:
            return json.loads(reply.data)["message"]
        print(reply.data.decode())


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) == 3 else __doc__)
