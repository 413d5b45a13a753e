"""An agent that counts its messages, in memory only."""

import http.client
import itertools
import os
import socket

api = http.client.HTTPConnection("torpor")
api.sock = socket.socket(socket.AF_UNIX)
api.sock.connect("/run/torpor/api.sock")

for count in itertools.count(1):
    api.request("GET", "/next")
    message = api.getresponse()
    text = message.read().decode(errors="replace")
    answer = f"{text} is message {count} for process {os.getpid()}"
    api.request("POST", "/reply/" + message.headers["Torpor-Id"], answer.encode())
    api.getresponse().read()
