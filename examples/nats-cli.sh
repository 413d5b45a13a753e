#!/bin/sh
# A VM's whole life, with the nats command line alone.
#   NATS_URL=$(torpor url) sh examples/nats-cli.sh
set -eu
: "${NATS_URL:?Set it to what \"torpor url\" prints.}"
vm="cli-$(date +%s)-$$"

# A request returns JetStream's receipt. The outcome is stored too, so it can be read afterwards.
store() { nats request "$1" --header "Torpor-Id:$2" --raw "$3" >/dev/null; }
outcome() { nats subscribe "$2" --stream "$1" --all --count 1 --wait 5m --raw; }

order() {
  store "$1" "$2" "$3"
  result=$(outcome TORPOR_RESULTS "result.$vm.$2")
  printf '%s\n' "$result"
  case $result in '{"ok":true'*) ;; *) exit 1 ;; esac
}

order vm.create create '{"vm": "'"$vm"'", "command": ["node", "-e", "require(\"torpor/agent\").serve((message) => message.text().toUpperCase())"]}'
order vm.exec uname '{"vm": "'"$vm"'", "command": ["uname"]}'
order vm.evict sleep '{"vm": "'"$vm"'"}'

# This wakes it.
store "vm.inbox.$vm" greeting hello
outcome TORPOR_REPLIES "vm.reply.$vm.greeting"

nats request status.vm.get --raw '{"vm": "'"$vm"'"}'
outcome TORPOR_EVENTS "event.vm.evicted.$vm"
order vm.delete end '{"vm": "'"$vm"'"}'
