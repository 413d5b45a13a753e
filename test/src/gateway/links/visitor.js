// Visits links as a program would. Every host name leads to loopback, as a wildcard in DNS would make it.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request as plainRequest } from 'node:http';
import { request as tlsRequest } from 'node:https';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { execa } from 'execa';
import { WebSocket } from 'ws';

export const LOCAL_LINKS = { links: { domain: 'localhost' } };

const lookup = (_name, _options, done) => done(null, [{ address: '127.0.0.1', family: 4 }]);

/** The link's URL with another path, and with the token only if `url` has it. */
export function at(url, path) {
  const { origin, search } = new URL(url);
  return origin + path + (path.includes('?') ? search.replace('?', '&') : search);
}

export const withoutToken = (url) => url.replace(/\?.*/, '');

/** Returns the request, for the test to end, and the promise of its response. */
export function begin(url, options = {}) {
  const send = url.startsWith('https:') ? tlsRequest : plainRequest;
  const request = send(url, { agent: false, lookup, autoSelectFamily: true, ...options });
  const answered = once(request, 'response').then(([response]) => response);
  request.on('error', () => undefined);
  return { request, answered };
}

export async function visit(url, { body, ...options } = {}) {
  const { request, answered } = begin(url, options);
  request.end(body);
  const response = await answered;
  const bytes = await buffer(response);
  const { statusCode: status, statusMessage, headers, rawHeaders } = response;
  const text = bytes.toString();
  return { status, statusMessage, headers, rawHeaders, bytes, text, json: () => JSON.parse(text) };
}

/** It must be refused with this status. Gives the error. */
export async function refused(status, url, options = {}) {
  const answer = await visit(url, options);
  assert.equal(answer.status, status, answer.text);
  const { error } = answer.json();
  assert.equal(answer.headers['torpor-error'], error.code);
  return error;
}

export async function openSocket(url, protocols = [], options = {}) {
  const socket = new WebSocket(url, protocols, { lookup, autoSelectFamily: true, ...options });
  await once(socket, 'open');
  return socket.on('error', () => undefined);
}

export async function echo(socket, message) {
  socket.send(message);
  return (await once(socket, 'message'))[0];
}

/** Makes a self-signed certificate for `*.vms.test` and loopback, and gives the gateway's `tls`. */
export async function makeCertificate(folder, name = 'links') {
  const tls = { cert: join(folder, `${name}.crt`), key: join(folder, `${name}.key`) };
  await execa('openssl', [
    ...'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' '),
    ...['-subj', `/CN=${name}`, '-addext', 'subjectAltName=DNS:*.vms.test,IP:127.0.0.1'],
    ...['-keyout', tls.key, '-out', tls.cert],
  ]);
  return tls;
}
