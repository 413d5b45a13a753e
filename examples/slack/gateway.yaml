webhooks:
  slack:
    provider: slack
    secret: { env: SLACK_SIGNING_SECRET }
    routes:
      # In Slack, subscribe to app_mention and message.im.
      - types: [app_mention, message]
        # Or it would answer itself.
        unless: { event.bot_id: '*', event.subtype: '*' }
        vm: { name: slack, by: [team_id, event.user] }
        template: slackbot
