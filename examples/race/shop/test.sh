#!/bin/sh
if curl -sS localhost:3000 | grep -q '"total": 42,'; then
  echo '1 passed'
else
  echo '1 failed: the total should be 42'
  exit 1
fi
