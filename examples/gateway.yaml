# torpor up --gateway-config examples/gateway.yaml
webhooks:
  github: # POST /hooks/github
    provider: github
    secret: { env: GITHUB_WEBHOOK_SECRET }
    routes:
      - where: { sender.type: Bot }
        ignore: true
      # An approval ends the wait of that pull request's agent.
      - types: pull_request_review.submitted
        where: { review.state: approved }
        vm: { name: pr, by: [repository.full_name, pull_request.number] }
        signal: { key: approved, data: { by: review.user.login } }
      # One agent for each pull request.
      - types: [pull_request]
        vm: { name: pr, by: [repository.full_name, pull_request.number] }
        snapshot: reviewer
      # Four agents share the rest.
      - vm: { name: triage, by: repository.full_name, pool: 4 }
        snapshot: reviewer
