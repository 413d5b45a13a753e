import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { Ajv2020 } from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import { openApi } from '#dist/src/gateway/rest/openapi.js';
import { ROUTES } from '#dist/src/gateway/rest/table.js';
import { ADMIN_TOKEN, gatewayFor } from '../../../support/gateway.js';

const DOCUMENT = JSON.parse(JSON.stringify(openApi(ROUTES)));
const ajv = addFormats(new Ajv2020({ strict: false })).addSchema(DOCUMENT, 'api');

export const secretOf = (name) => `${name}-token-for-tests`;

/** A gateway with these tokens besides the admin's. Each answer is checked against the OpenAPI document. */
export async function apiFor(t, world, tokens = {}) {
  const names = Object.keys(tokens);
  const gateway = await gatewayFor(
    t,
    world,
    { tokens: Object.fromEntries(names.map((name) => [name, { ...tokens[name], secret: { env: name } }])) },
    Object.fromEntries(names.map((name) => [name, secretOf(name)])),
  );
  const as = (name) => new Caller(gateway.url, name && secretOf(name));
  return { ...gateway, as, admin: callerOf(gateway) };
}

/** The admin of a gateway that `gatewayFor` started. */
export const callerOf = ({ url }) => new Caller(url, ADMIN_TOKEN);

class Caller {
  constructor(url, token) {
    this.url = url;
    this.token = token;
  }

  /** `line` is as in "GET /v1/vms". A plain object is sent as JSON. */
  fetch(line, body = undefined, { headers = {}, signal = undefined } = {}) {
    const [method, path] = line.split(' ');
    return fetch(this.url + path, {
      ...{ method, signal, duplex: 'half' },
      headers: { ...(this.token && { authorization: `Bearer ${this.token}` }), ...headers },
      body: body?.constructor === Object ? JSON.stringify(body) : body,
    });
  }

  /** It must succeed. */
  async json(line, body = undefined, options = {}) {
    const response = await this.fetch(line, body, options);
    const text = await response.text();
    assert.ok(response.ok, `${line}: ${text}`);
    const documented = operationOf(line).responses[response.status];
    assert.ok(documented, `${line} is documented to give ${response.status}`);
    if (response.status === 204) return undefined;
    const value = JSON.parse(text);
    if (!documented.content['*/*']) check(documented.content['application/json'].schema, value);
    return value;
  }

  /** It must fail with this status. Gives the error, with whatever stands beside it. */
  async refused(status, line, body = undefined, options = {}) {
    const response = await this.fetch(line, body, options);
    const text = await response.text();
    assert.equal(response.status, status, `${line}: ${text}`);
    const { error, ...rest } = check({ $ref: '#/components/schemas/Refusal' }, JSON.parse(text));
    return { ...rest, ...error };
  }

  /** To leave the loop hangs up. */
  async *stream(line, body = undefined, { headers = {} } = {}) {
    const leaving = new AbortController();
    const options = { headers: { accept: 'text/event-stream', ...headers }, signal: leaving.signal };
    const response = await this.fetch(line, body, options);
    if (!response.ok) assert.fail(`${line}: ${await response.text()}`);
    const { schema } = operationOf(line).responses[200].content[response.headers.get('content-type')];
    let text = '';
    try {
      for await (const piece of response.body
        .pipeThrough(new TextDecoderStream())
        .values({ preventCancel: true })) {
        const frames = (text + piece).split('\n\n');
        text = frames.pop();
        for (const frame of frames.filter((each) => each !== ':')) {
          const fields = Object.fromEntries(
            frame.split('\n').map((field) => /^(\w+): (.*)$/s.exec(field).slice(1)),
          );
          yield check(schema, { ...fields, data: JSON.parse(fields.data) });
        }
      }
    } finally {
      leaving.abort();
    }
  }

  async events(...args) {
    const events = [];
    for await (const event of this.stream(...args)) events.push(event);
    return events;
  }

  /** Sends a request's head, and leaves its body to the test. `status` is that of the answer. */
  begin(line, ...headers) {
    const { hostname, port } = new URL(this.url);
    const socket = connect(Number(port), hostname).on('error', () => undefined);
    socket.write(
      [`${line} HTTP/1.1`, 'Host: test', `Authorization: Bearer ${this.token}`, ...headers, '\r\n'].join(
        '\r\n',
      ),
    );
    const status = new Promise((resolve) =>
      socket.once('data', (data) => resolve(Number(String(data).split(' ')[1]))),
    );
    return { socket, status };
  }
}

function operationOf(line) {
  const [method, path] = line.split(/[ ?]/);
  const [, item] = Object.entries(DOCUMENT.paths).find(([pattern]) =>
    new RegExp(`^${pattern.replace(/\{\w+\}/g, '[^/]+')}$`).test(path),
  );
  return item[method.toLowerCase()];
}

function check({ $ref }, value) {
  const validate = ajv.getSchema(`api${$ref}`);
  assert.ok(validate(value), `${$ref}: ${ajv.errorsText(validate.errors)}`);
  return value;
}

export const textOf = (events, name) =>
  events.flatMap(({ event, data }) => (event === name ? data.data : [])).join('');
