slack-token:
  command: [printenv, SLACK_BOT_TOKEN]
  templates: [slackbot]
