// A read-only page. It holds no data itself, and asks for that with a token.
import { readFile } from 'node:fs/promises';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { z } from 'zod';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { assertReaches, authorize, type Grant } from '../auth.js';
import type { Needs } from '../gateway.js';
import { Changes } from './changes.js';
import { Families } from './family.js';
import { searchVms } from './search.js';
import { describeVm } from './timeline.js';
import { type HostList, RANGES } from './views.js';

const MOST_HOSTS = 200;

const HEADERS = {
  'Content-Security-Policy': [
    "default-src 'none'",
    ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
    ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map(
      (directive) => `${directive} 'none'`,
    ),
    "require-trusted-types-for 'script'",
  ].join('; '),
  'Cache-Control': 'no-store',
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Referrer-Policy': 'no-referrer',
};

const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/console/main.js', 'main.js', 'text/javascript'],
  ['/console/style.css', 'style.css', 'text/css'],
  ['/console/icon.svg', 'icon.svg', 'image/svg+xml'],
] as const;

const Search = z.strictObject({ prefix: Name.optional(), after: Name.optional() });
const OfVm = z.object({ vm: Name });
const Window = z.strictObject({ range: z.enum(RANGES).default('24h') });
const Since = z.strictObject({ after: z.coerce.number().int().min(0) });

export function serveConsole(app: FastifyInstance, { client, config, closing }: Needs): void {
  const [families, changes] = [new Families(client), new Changes(client, closing)];
  const admit = (request: FastifyRequest): Grant => authorize(config.tokens, request, 'read');
  const admitTo = (request: FastifyRequest): [Grant, vm: string] => {
    const grant = admit(request);
    const { vm } = parse(OfVm, request.params, 'path');
    assertReaches(grant, vm);
    return [grant, vm];
  };
  app.addHook('onRequest', (_request, reply, done) => {
    reply.headers(HEADERS);
    done();
  });
  for (const [path, file, type] of FILES) {
    app.get(path, async (_request, reply) =>
      reply.type(`${type}; charset=utf-8`).send(await readFile(new URL(`page/${file}`, import.meta.url))),
    );
  }
  app.get('/console/data/hosts', async (request): Promise<HostList> => {
    // A host's figures tell of other VMs.
    if (admit(request).vms) return { hosts: null, more: 0 };
    const isServing = ({ state }: { state: string }): number => Number(state === 'serving');
    const hosts = (await client.listHosts()).sort((one, other) => isServing(other) - isServing(one));
    return { hosts: hosts.slice(0, MOST_HOSTS), more: Math.max(hosts.length - MOST_HOSTS, 0) };
  });
  app.get('/console/data/vms', (request) =>
    searchVms(client, admit(request), parse(Search, request.query, 'query')),
  );
  app.get('/console/data/vms/:vm', (request) =>
    describeVm(client, ...admitTo(request), parse(Window, request.query, 'query').range),
  );
  app.get('/console/data/vms/:vm/family', (request) => families.of(...admitTo(request)));
  app.get('/console/data/vms/:vm/change', async (request, reply) => {
    const [, vm] = admitTo(request);
    return { hasChanged: await changes.next(vm, parse(Since, request.query, 'query').after, reply.raw) };
  });
}
