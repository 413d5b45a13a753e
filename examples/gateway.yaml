# torpor up --gateway-config examples/gateway.yaml
webhooks:
  github: # POST /hooks/github
    provider: github
    secret: { env: GITHUB_WEBHOOK_SECRET }
    routes:
      # The agent hears of the close, and is then deleted. This route comes first, as a bot may close the pull request.
      - name: close
        types: pull_request.closed
        vm: &pull-request { name: pr, by: [repository.full_name, pull_request.number] }
        create: false
        deleteAfterReply: true
      - name: bots
        where: { sender.type: Bot }
        ignore: true
      # One agent for each open pull request. No other route creates one, so a late event leaves no VM behind.
      - name: open
        types: [pull_request.opened, pull_request.reopened]
        vm: *pull-request
        snapshot: reviewer
        options:
          labels: { repository: '{repository.full_name}', pull: '{pull_request.number}' }
          ttl: 30d # In case the close never arrives, or the agent fails it.
          deleteAfter: 180d # In case the agent waits for ever, and so never gets to the close.
      # An approval ends the wait of that pull request's agent.
      - name: approval
        types: pull_request_review.submitted
        where: { review.state: approved }
        vm: *pull-request
        signal: { key: approved, data: { by: review.user.login } }
      - name: update
        types: pull_request*
        vm: *pull-request
        create: false
      # GitHub sends a comment on a pull request as one on an issue of the same number.
      - name: comment
        types: issue_comment
        where: { issue.pull_request: '*' }
        vm: { name: pr, by: [repository.full_name, issue.number] }
        create: false
      # Four agents share the rest.
      - name: triage
        vm: { name: triage, by: repository.full_name, pool: 4 }
        snapshot: reviewer
        options: { ttl: 30d }
