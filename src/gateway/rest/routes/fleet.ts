// The routes for what all VMs share: templates and hosts.
import { z } from 'zod';
import { Host, HostOrder } from '../../../../schemas/records/hosts.js';
import { Template } from '../../../../schemas/values/views.js';
import { ADMIN_ONLY, FLEET_WIDE, route } from '../route.js';

export const FLEET = [
  route('listTemplates', 'GET /v1/templates', {
    scopes: ['read'],
    summary: 'List every version of each template.',
    resources: () => [{ kind: 'templateList' }],
    response: z.object({ templates: z.array(Template) }),
    handle: async ({ client }) => ({ templates: await client.listTemplates() }),
  }),
  route('listHosts', 'GET /v1/hosts', {
    scopes: ['read'],
    ...FLEET_WIDE,
    summary: 'List the hosts.',
    response: z.object({ hosts: z.array(Host) }),
    handle: async ({ client }) => ({ hosts: await client.listHosts() }),
  }),
  route('drainHost', 'POST /v1/hosts/{host}/drain', {
    ...ADMIN_ONLY,
    mode: 'waits',
    summary: "Move a host's VMs to others.",
    // The first member of the union is the order to drain.
    body: HostOrder.options[0].omit({ op: true }),
    response: Host,
    handle: ({ client, params, body, requestOptions }) =>
      client.drainHost(params.host, { ...body, ...requestOptions }),
  }),
  route('resumeHost', 'POST /v1/hosts/{host}/resume', {
    ...ADMIN_ONLY,
    mode: 'waits',
    summary: 'Have a drained host serve again.',
    response: Host,
    handle: ({ client, params, requestOptions }) => client.resumeHost(params.host, requestOptions),
  }),
];
