import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createHttp2Server } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { Tracing } from '#dist/src/tracing/tracing.js';
import { startFleet } from '../../support/model-fleet.js';
import { until } from '../../support/until.js';
import { apiFor } from '../gateway/rest/http.js';

const CALLER = 'b'.repeat(16);
const inTrace = (digit, flags = '01') => ({ traceparent: `00-${digit.repeat(32)}-${CALLER}-${flags}` });

const withBody = (handle) => (request, response) =>
  void buffer(request).then((body) => handle(request, body, response));

/** Sets variables for this process, and so for the hosts that it starts. */
function setVariables(t, variables) {
  Object.assign(process.env, variables);
  t.after(() => Object.keys(variables).forEach((name) => delete process.env[name]));
}

/** An OTLP collector on loopback, which the standard variables then name. */
async function startCollector(t, protocol = 'http/json') {
  const [requests, spans] = [[], []];
  const server = createServer(
    withBody((request, body, response) => {
      requests.push({ url: request.url, headers: request.headers, body });
      if (protocol === 'http/json') spans.push(...JSON.parse(body).resourceSpans.flatMap(spansIn));
      response.end();
    }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const stop = () => server.close().closeAllConnections();
  t.after(stop);
  setVariables(t, {
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${server.address().port}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: protocol,
    OTEL_BSP_SCHEDULE_DELAY: '50',
  });
  /** The spans of one trace, oldest first, once there are `count`. */
  const trace = (digit, count) =>
    until(`trace ${digit} has ${count} spans`, () => {
      const found = spans.filter(({ traceId }) => traceId === digit.repeat(32));
      return found.length >= count && found;
    });
  return { requests, spans, trace, stop };
}

function spansIn({ resource, scopeSpans }) {
  const valuesOf = ({ attributes }) =>
    Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]));
  const service = valuesOf(resource)['service.name'];
  return scopeSpans.flatMap(({ spans }) =>
    spans.map((span) => ({ ...span, service, attributes: valuesOf(span) })),
  );
}

/** Each span as "service: its parent > its name". */
const shapeOf = (spans) =>
  spans
    .map(({ service, name, parentSpanId }) => {
      const parent =
        parentSpanId === CALLER ? 'caller' : spans.find(({ spanId }) => spanId === parentSpanId)?.name;
      return `${service}: ${parent} > ${name}`;
    })
    .sort();

test("queueing, waking, each attempt and each exec are spans in the caller's trace", async (t) => {
  const { trace, spans, requests } = await startCollector(t);
  const world = await startFleet(t);
  const { admin } = await apiFor(t, world);
  const { client } = world;
  await client.create('alice', { timeout: '1s', maxAttempts: 2 });
  await world.sleep('alice');

  await admin.json('POST /v1/vms/alice/messages', 'a private body', { headers: inTrace('1') });
  const route = 'POST /v1/vms/{vm}/messages';
  const woken = await trace('1', 4);
  assert.deepEqual(shapeOf(woken), [
    `torpor-gateway: caller > ${route}`,
    ...['attempt', 'queue', 'wake'].map((name) => `torpor-host: ${route} > torpor.${name}`),
  ]);
  for (const { attributes, startTimeUnixNano, endTimeUnixNano } of woken) {
    assert.equal(attributes['torpor.vm'], 'alice');
    assert.ok(BigInt(startTimeUnixNano) <= BigInt(endTimeUnixNano));
  }

  await assert.rejects(client.send('alice', 'hang', inTrace('2')), { code: 'timeout' });
  const attempts = (await trace('2', 3)).filter(({ name }) => name === 'torpor.attempt');
  assert.deepEqual(
    attempts.map(({ attributes, status }) => [
      attributes['torpor.attempt'],
      attributes['error.type'],
      status.code,
    ]),
    [1, 2].map((attempt) => [attempt, 'timeout', 2]),
  );

  await world.sleep('alice');
  await client.exec('alice', ['note', 'private-argument'], inTrace('3'));
  assert.deepEqual(
    shapeOf(await trace('3', 3)),
    ['exec', 'queue', 'wake'].map((name) => `torpor-host: caller > torpor.${name}`),
  );

  await world.sleep('alice');
  await admin.events('POST /v1/vms/alice/exec', { command: ['note', 'x'] }, { headers: inTrace('4') });
  const tunnelled = await trace('4', 3);
  assert.deepEqual(shapeOf(tunnelled), [
    'torpor-gateway: caller > POST /v1/vms/{vm}/exec',
    ...['exec', 'wake'].map((name) => `torpor-host: POST /v1/vms/{vm}/exec > torpor.${name}`),
  ]);
  assert.equal(tunnelled.find(({ name }) => name === 'torpor.exec').attributes['process.exit.code'], 0);

  await client.send('alice', 'not sampled', inTrace('5', '00'));
  await client.send('alice', 'no trace', { id: 'untraced' });
  assert.equal(await world.host.stop(), 0);
  assert.deepEqual(await trace('5', 0), []);
  const untraced = spans.filter(({ attributes }) => attributes['torpor.request.id'] === 'untraced');
  assert.deepEqual(shapeOf(untraced), [
    'torpor-host: torpor.queue > torpor.attempt',
    'torpor-host: undefined > torpor.queue',
  ]);
  assert.doesNotMatch(requests.map(({ body }) => body).join(), /private/);
});

test('a collector that is down delays no request and no stop, and is reported once', async (t) => {
  (await startCollector(t)).stop();
  setVariables(t, { OTEL_EXPORTER_OTLP_TIMEOUT: '500' });
  const world = await startFleet(t);
  const api = await apiFor(t, world);
  await world.client.create('alice');
  const warnings = (log) => log.match(/Spans could not be exported/g)?.length;
  await until('both have said so', async () => {
    await api.admin.json('POST /v1/vms/alice/messages', 'hello');
    return warnings(world.host.log) && warnings(api.log.join());
  });
  await api.close();
  assert.equal(await world.host.stop(), 0);
  assert.deepEqual([warnings(world.host.log), warnings(api.log.join())], [1, 1]);
});

test('the standard variables choose the protocol, the headers and the name, or turn spans off', async (t) => {
  const open = () => Tracing.open('torpor-host', assert.fail);
  const { requests } = await startCollector(t, '');
  setVariables(t, { OTEL_EXPORTER_OTLP_HEADERS: 'x-key=abc', OTEL_SERVICE_NAME: 'my-fleet' });
  const tracing = await open();
  tracing.begin('one', {}).end();
  await tracing.close();
  const [{ url, headers, body }] = requests;
  assert.deepEqual(
    [url, headers['content-type'], headers['x-key']],
    ['/v1/traces', 'application/x-protobuf', 'abc'],
  );
  assert.ok(body.includes('my-fleet'));

  setVariables(t, { OTEL_EXPORTER_OTLP_PROTOCOL: 'thrift' });
  await assert.rejects(open(), { code: 'invalid_request', message: /OTEL_EXPORTER_OTLP_PROTOCOL/ });
  for (const off of [
    { OTEL_TRACES_EXPORTER: 'none' },
    { OTEL_TRACES_EXPORTER: '', OTEL_SDK_DISABLED: 'TRUE' },
  ]) {
    setVariables(t, off);
    assert.equal((await open()).begin('one', { parent: 'as given' }).traceparent, 'as given');
  }
});

test('spans go over gRPC too', async (t) => {
  const received = [];
  const server = createHttp2Server(
    withBody((request, body, response) => {
      received.push([request.url, body.includes('over-grpc')]);
      response.writeHead(200, { 'content-type': 'application/grpc' });
      response.addTrailers({ 'grpc-status': '0' });
      response.end(Buffer.alloc(5));
    }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => void server.close());
  const endpoint = `http://127.0.0.1:${server.address().port}`;
  setVariables(t, {
    OTEL_EXPORTER_OTLP_ENDPOINT: endpoint,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc',
    no_grpc_proxy: '127.0.0.1',
  });
  const tracing = await Tracing.open('torpor-host', assert.fail);
  tracing.begin('over-grpc', {}).end();
  await tracing.close();
  assert.deepEqual(received, [['/opentelemetry.proto.collector.trace.v1.TraceService/Export', true]]);
});
