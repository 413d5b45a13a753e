"""One turn of a conversation with an agent that has a computer of its own. The computer sleeps between turns.

python chat.py alice "Write a Python script that prints the first 10 primes"
python chat.py alice "Now run it"
"""

import asyncio
import hashlib
import sys

from agents import Agent, RunConfig, RunContextWrapper, Runner, SQLiteSession, function_tool

import torpor
from torpor.aio import VmHandle

SHOWN_CHARACTERS = 10_000


@function_tool
async def run(computer: RunContextWrapper[VmHandle], command: str) -> str:
    """Runs a shell command on your Linux computer."""
    try:
        result = await computer.context.commands.run(command, timeout="2m")
    except torpor.CommandExitError as error:
        result = error.result
    return f"{(result.stdout + result.stderr)[-SHOWN_CHARACTERS:]}[exit code {result.exit_code}]"


@function_tool
async def write_file(computer: RunContextWrapper[VmHandle], path: str, text: str) -> str:
    """Creates or replaces a file on your computer."""
    await computer.context.files.write(path, text)
    return f"Wrote {path}."


agent = Agent[VmHandle](
    name="Assistant",
    instructions="You have a Linux computer. Its files and processes last for the whole conversation.",
    tools=[run, write_file],
)


async def take_turn(conversation: str, message: str) -> str:
    # A conversation's id can be any text, and a VM's name cannot.
    name = f"chat-{hashlib.sha256(conversation.encode()).hexdigest()[:24]}"
    async with torpor.aio.connect() as client:
        # Creating it again changes nothing. The first tool call of a later turn wakes it.
        await client.create(name, keepalive="1m", ttl="7d")
        result = await Runner.run(
            agent,
            message,
            context=client.vm(name),
            session=SQLiteSession(conversation, "conversations.db"),
            # Otherwise the SDK uploads each command and its output as a trace.
            run_config=RunConfig(tracing_disabled=True),
        )
        await client.evict(name)
    return str(result.final_output)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python chat.py CONVERSATION MESSAGE")
    print(asyncio.run(take_turn(*sys.argv[1:])))
