import { z } from 'zod';
import { Host, HostOrder } from '../../../../schemas/records/hosts.js';
import { Template } from '../../../../schemas/values/views.js';
import { route } from '../route.js';

export const FLEET = [
  route({
    id: 'listTemplates',
    method: 'GET',
    path: '/v1/templates',
    scopes: ['read'],
    summary: 'List every version of each template.',
    gives: z.object({ templates: z.array(Template) }),
    handle: async ({ client }) => ({ templates: await client.listTemplates() }),
  }),
  route({
    id: 'deleteTemplate',
    method: 'DELETE',
    path: '/v1/templates/{template}',
    scopes: ['admin'],
    isFleetWide: true,
    kind: 'stored',
    summary: 'Delete one version of a template, or all. Their VMs go on.',
    gives: z.object({ versions: z.array(z.int()) }),
    handle: async ({ client, params, asked }) => ({
      versions: await client.deleteTemplate(params.template, asked),
    }),
  }),
  route({
    id: 'listHosts',
    method: 'GET',
    path: '/v1/hosts',
    scopes: ['read'],
    isFleetWide: true,
    summary: 'List the hosts.',
    gives: z.object({ hosts: z.array(Host) }),
    handle: async ({ client }) => ({ hosts: await client.listHosts() }),
  }),
  route({
    id: 'drainHost',
    method: 'POST',
    path: '/v1/hosts/{host}/drain',
    scopes: ['admin'],
    isFleetWide: true,
    kind: 'waits',
    summary: "Move a host's VMs to others.",
    body: HostOrder.options[0].omit({ op: true }),
    gives: Host,
    handle: ({ client, params, body, asked }) => client.drainHost(params.host, { ...body, ...asked }),
  }),
  route({
    id: 'resumeHost',
    method: 'POST',
    path: '/v1/hosts/{host}/resume',
    scopes: ['admin'],
    isFleetWide: true,
    kind: 'waits',
    summary: 'Have a drained host serve again.',
    gives: Host,
    handle: ({ client, params, asked }) => client.resumeHost(params.host, asked),
  }),
];
