# torpor template build examples/planner
name: planner
files:
  agent.mjs: /app/
cwd: /app
command: [node, agent.mjs]
agents:
  maxChildren: 8
  maxDepth: 1
