// The server that the tests of links run in a guest. Each path is one behaviour.
const { createHash } = require('node:crypto');
const { createServer } = require('node:http');
const { WebSocketServer } = require('/app/ws');

const state = { count: 0, hangUps: 0, pings: 0, pongs: 0, closes: 0, ignored: 0 };
const [waiting, unframed] = [[], []];

const PATHS = {
  '/state': (_, response) => response.end(JSON.stringify(state)),
  '/count': (_, response) => response.end(String(++state.count)),
  '/page': (_, response) => response.setHeader('Content-Type', 'text/html').end('<h1>the app</h1>'),
  // As careless as an app can be with other sites.
  '/open': ({ headers: { origin = '*' } }, response) =>
    response
      .writeHead(200, { 'Access-Control-Allow-Origin': origin, 'Access-Control-Allow-Credentials': 'true' })
      .end('secret'),
  '/answer': (request, response) => {
    const [status, message, headers] = JSON.parse(request.headers['x-answer']);
    response.sendDate = false;
    response.writeHead(status, message, headers).end('body');
  },
  '/mirror': (request, response) => request.pipe(response),
  '/refuse': (_, response) => response.writeHead(413, { Connection: 'close' }).end('too much'),
  '/stream': (_, response) => {
    response.writeHead(200, { 'Content-Type': 'text/event-stream' }).flushHeaders();
    response.on('close', () => response.writableEnded || state.hangUps++);
    waiting.push(response);
  },
  '/say': ({ headers }, response) => {
    for (const stream of waiting) stream.write(headers['x-text']);
    response.end();
  },
  '/cut': (request, response) => response.write('half', () => request.socket.destroy()),
  '/raw': (request) => request.socket.end(Buffer.from(request.headers['x-raw'], 'hex')),
  // A body with no length, which only the end of its connection completes.
  '/unframed': ({ socket }) => {
    socket.write('HTTP/1.0 200 OK\r\n\r\nhalf');
    unframed.push(socket);
  },
  '/reset': (_, response) => {
    for (const socket of unframed.splice(0)) socket.resetAndDestroy();
    response.end();
  },
  '/drop': (request) => request.socket.destroy(),
  // The next request on this connection finds it closed, as when a server's idle time-out has just struck.
  '/last': (request, response) => {
    request.socket.isSpent = true;
    response.end();
  },
};

async function describe(request, response) {
  const hash = createHash('sha256');
  for await (const chunk of request) hash.update(chunk);
  const { method, url, rawHeaders, headers } = request;
  response.end(JSON.stringify({ method, url, rawHeaders, headers, digest: hash.digest('hex') }));
}

const server = createServer((request, response) => {
  if (request.socket.isSpent) request.socket.destroy();
  else (PATHS[request.url.split('?')[0]] ?? describe)(request, response);
});
server.listen(8000, '127.0.0.1');

const verifyClient = ({ req }, done) =>
  req.url === '/ignored' ? state.ignored++ : done(req.url !== '/closed', 403, 'not for you');
new WebSocketServer({ server, verifyClient, perMessageDeflate: true }).on('connection', (socket, request) => {
  let pinger;
  socket.on('ping', () => state.pings++).on('error', () => undefined);
  socket.on('pong', () => state.pongs++);
  socket.on('close', () => {
    state.closes++;
    clearInterval(pinger);
  });
  socket.on('message', (data, binary) => {
    if (String(data) === 'ping me') pinger = setInterval(() => socket.ping(), 200);
    socket.send(String(data) === 'headers' ? JSON.stringify(request.headers) : data, { binary });
  });
});
