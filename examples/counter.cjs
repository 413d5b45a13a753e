// An agent that counts its messages, in memory only.
const http = require('node:http');

function call(method, path, body) {
  return new Promise((resolve, reject) => {
    const request = http.request({ socketPath: '/run/torpor/api.sock', method, path }, (response) => {
      const pieces = [];
      response.on('data', (piece) => pieces.push(piece));
      response.on('end', () =>
        resolve({ id: response.headers['torpor-id'], text: Buffer.concat(pieces).toString() }),
      );
    });
    request.on('error', reject).end(body);
  });
}

async function main() {
  for (let count = 1; ; count++) {
    const message = await call('GET', '/next');
    await call(
      'POST',
      `/reply/${message.id}`,
      `${message.text} is message ${count} for process ${process.pid}`,
    );
  }
}

void main();
