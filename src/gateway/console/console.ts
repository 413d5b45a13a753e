// Serves the console, a read-only page. The page itself holds no data, and asks the data routes for it with a token.
import { readFile } from 'node:fs/promises';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import { z } from 'zod';
import type { Resource } from '../../../schemas/commands/resources.js';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { authorize } from '../../access/authorize.js';
import { type Principal, principalOf } from '../../access/principal.js';
import type { ApiDeps } from '../deps.js';
import { ChangePoll } from './change-poll.js';
import { Families } from './family.js';
import { searchVms } from './search.js';
import { describeVm } from './timeline.js';
import { type HostList, RANGES } from './views.js';

const MAX_HOSTS = 200;

const HEADERS = {
  'Content-Security-Policy': [
    "default-src 'none'",
    ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
    ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((name) => `${name} 'none'`),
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

const SearchQuery = z.strictObject({ prefix: Name.optional(), after: Name.optional() });
const RangeQuery = z.strictObject({ range: z.enum(RANGES).default('24h') });
const ChangeQuery = z.strictObject({ after: z.coerce.number().int().min(0) });

interface DataRoute {
  /** The path under /console/data/. */
  path: string;
  resources: (request: FastifyRequest) => Resource[];
  handle: (principal: Principal, request: FastifyRequest, reply: FastifyReply) => Promise<unknown>;
}

const vmOf = ({ params }: FastifyRequest): string => parse(z.object({ vm: Name }), params, 'path').vm;
const pathVm = (request: FastifyRequest): Resource[] => [{ kind: 'vm', vm: vmOf(request) }];

export function dataRoutes({ client, closing }: Omit<ApiDeps, 'tokens'>): DataRoute[] {
  const families = new Families(client);
  const changes = new ChangePoll(client, closing);
  return [
    {
      path: 'hosts',
      resources: () => [{ kind: 'listing' }],
      async handle(principal): Promise<HostList> {
        // A host's figures count everyone's VMs, so a token that is limited to some VMs sees no hosts.
        if (principal.vms) return { hosts: null, more: 0 };
        const servingRank = ({ state }: { state: string }): number => Number(state === 'serving');
        const hosts = (await client.listHosts()).sort((one, other) => servingRank(other) - servingRank(one));
        return { hosts: hosts.slice(0, MAX_HOSTS), more: Math.max(hosts.length - MAX_HOSTS, 0) };
      },
    },
    {
      path: 'vms',
      resources: () => [{ kind: 'listing' }],
      handle: (principal, { query }) => searchVms(client, principal, parse(SearchQuery, query, 'query')),
    },
    {
      path: 'vms/:vm',
      resources: pathVm,
      handle: (principal, request) =>
        describeVm(client, principal, vmOf(request), parse(RangeQuery, request.query, 'query').range),
    },
    {
      path: 'vms/:vm/family',
      resources: pathVm,
      handle: (principal, request) => families.of(principal, vmOf(request)),
    },
    {
      path: 'vms/:vm/change',
      resources: pathVm,
      async handle(_principal, request, reply) {
        const { after } = parse(ChangeQuery, request.query, 'query');
        return { hasChanged: await changes.next(vmOf(request), after, reply.raw) };
      },
    },
  ];
}

export function serveConsole(app: FastifyInstance, deps: ApiDeps): void {
  app.addHook('onRequest', (_request, reply, done) => {
    reply.headers(HEADERS);
    done();
  });
  for (const [path, file, type] of FILES)
    app.get(path, async (_request, reply) =>
      reply.type(`${type}; charset=utf-8`).send(await readFile(new URL(`page/${file}`, import.meta.url))),
    );
  for (const { path, resources, handle } of dataRoutes(deps))
    app.get(`/console/data/${path}`, async (request, reply) => {
      const principal = principalOf(deps.tokens.authenticate(request).grant);
      principal.describeVmRefusal = (vm) =>
        `${principal.label} is not for ${vm}. Add that to its "vms" in the gateway's file.`;
      // The scope is checked first, because `resources` parses the path and can throw.
      await authorize(deps.client, principal, path, [{ kind: 'scope', scope: 'read' }]);
      await authorize(deps.client, principal, path, resources(request));
      return handle(principal, request, reply);
    });
}
