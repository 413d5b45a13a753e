# torpor template build examples/slack
name: slackbot
files:
  bot.py: /app/
cwd: /app
command: [python3, bot.py]
secrets: [slack-token]
keepalive: 30s
