"""An agent with no library. Each message is Python for it to run, and the variable `answer` is the reply."""

import contextlib
import http.client
import json
import os
import socket
import threading
import time


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("/run/torpor/api.sock")
    return connection


def begin(method, path, body=None, headers=None):
    api = http.client.HTTPConnection("torpor")
    api.sock = connect()
    api.request(method, path, body, headers or {})
    return api


def call(*request, **more):
    """Returns the status, the headers and the body, which is parsed if it is JSON."""
    with contextlib.closing(begin(*request, **more)) as api:
        response = api.getresponse()
        text = response.read().decode(errors="replace")
        is_json = response.headers["Content-Type"] == "application/json"
        return [response.status, dict(response.headers), json.loads(text) if is_json else text]


def brief(*request, **more):
    """Returns the status, and the code of a refusal."""
    status, _, body = call(*request, **more)
    return status if status < 300 else f"{status} {body['code']}"


def raw(*pieces):
    """Sends the pieces on one connection, and returns all that comes until it closes."""
    with connect() as connection:
        for piece in pieces:
            connection.sendall(piece.encode())
        return connection.makefile("rb").read().decode()


def listen(path="/lifecycle", before_ack=lambda notice: None):
    """Returns a list that gains each notice."""
    heard = []
    stream = begin("GET", path).getresponse()

    def read():
        for line in stream:
            notice = json.loads(line)
            before_ack(notice)
            heard.append(notice)
            if "ack" in notice:
                call("POST", "/ack/" + notice["ack"])

    threading.Thread(target=read, daemon=True).start()
    return heard


def until(condition):
    while not condition():
        time.sleep(0.02)


def read(path):
    with open(path) as file:
        return file.read()


memory = {"pid": os.getpid(), **globals()}
while True:
    with contextlib.closing(begin("GET", "/next")) as api:
        message = api.getresponse()
        script = message.read()
    key = message.headers["Torpor-Id"]
    memory.update(id=key, headers=dict(message.headers), answer=None, is_answered=False)
    exec(script, memory)
    if not memory["is_answered"]:
        call("POST", "/reply/" + key, json.dumps(memory["answer"]), {"Content-Type": "application/json"})
