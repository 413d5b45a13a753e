# torpor template build examples/http-app
name: http-app
files:
  package.json: /app/
  server.js: /app/
cwd: /app
setup: npm install
command: [node, server.js]
http:
  port: 8000
  path: /messages
