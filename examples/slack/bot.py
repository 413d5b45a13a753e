"""One user's agent. It remembers the conversation in a plain list, through any length of sleep."""

import json
import os
import urllib.request

import torpor_agent

API = os.environ.get("SLACK_API", "https://slack.com/api")
said = []


def post_message(fields):
    headers = {"Authorization": f"Bearer {torpor_agent.secret('slack-token')}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{API}/chat.postMessage", json.dumps(fields).encode(), headers)
    with urllib.request.urlopen(request, timeout=30) as response:
        answer = json.load(response)
    if not answer["ok"]:
        raise RuntimeError(f"Slack refused the message: {answer['error']}")
    return answer["ts"]


@torpor_agent.serve
def handle(message):
    event = message.json()["event"]
    text = f"That is your message {len(said) + 1}. Your first was: {(said or [event['text']])[0]}"  # Ask a model here.
    fields = {"channel": event["channel"], "thread_ts": event.get("thread_ts"), "text": text}
    # A replay does not post it again. After a crash in mid-call it may: twice is better than never.
    message.effect("answer", lambda _key: post_message(fields), reconcile=lambda _key: {"done": False})
    said.append(event["text"])
    return text
