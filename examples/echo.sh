#!/bin/sh
# An agent made of curl alone. It answers each message with its text in capitals.
api() { curl --silent --fail --unix-socket /run/torpor/api.sock "$@"; }

while id=$(api --output /tmp/message --write-out '%header{torpor-id}' http://torpor/next); do
  tr '[:lower:]' '[:upper:]' </tmp/message | api --header 'Content-Type: text/plain' --data-binary @- "http://torpor/reply/$id"
done
