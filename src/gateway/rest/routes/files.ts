import { z } from 'zod';
import { API_LIMITS, Count, FileInfo, GuestPath } from '../../../../schemas/requests/rest.js';
import { User } from '../../../../schemas/guest/processes.js';
import type { FileInfo as Found } from '../../../client/index.js';
import { ANY_DEPTH } from '../../../client/workbench/listing.js';
import { readPieces } from '../body.js';
import { sendBytes } from '../outlet.js';
import { route } from '../route.js';

const user = User.optional().describe('The default is root.');
const AT = { path: GuestPath, user };

const viewOf = (found: Found): z.infer<typeof FileInfo> => ({
  ...found,
  modifiedTime: found.modifiedTime.toISOString(),
});

export const FILES = [
  route({
    id: 'readFile',
    method: 'GET',
    path: '/v1/vms/{vm}/files',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Download a file of any size.',
    query: AT,
    givesBytes: true,
    handle(call) {
      const { client, params, query, asked } = call;
      return sendBytes(call, () =>
        client.vm(params.vm).files.read(query.path, { ...asked, user: query.user, format: 'stream' }),
      );
    },
  }),
  route({
    id: 'writeFile',
    method: 'PUT',
    path: '/v1/vms/{vm}/files',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Upload a file, and make missing folders. It is replaced only once all of it has come.',
    query: AT,
    takesBytes: API_LIMITS.fileBytes,
    handle(call) {
      const { client, params, query, asked } = call;
      const pieces = readPieces(call, API_LIMITS.fileBytes);
      return client.vm(params.vm).files.write(query.path, pieces, { ...asked, user: query.user });
    },
  }),
  route({
    id: 'removeFile',
    method: 'DELETE',
    path: '/v1/vms/{vm}/files',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Remove a file, or a folder with all in it. One that is not there is no error.',
    query: AT,
    handle: ({ client, params, query: { path, ...options }, asked }) =>
      client.vm(params.vm).files.remove(path, { ...options, ...asked }),
  }),
  route({
    id: 'getFileInfo',
    method: 'GET',
    path: '/v1/vms/{vm}/files/info',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Describe a file or a folder.',
    query: AT,
    gives: FileInfo,
    handle: async ({ client, params, query: { path, ...options }, asked }) =>
      viewOf(await client.vm(params.vm).files.getInfo(path, { ...options, ...asked })),
  }),
  route({
    id: 'renameFile',
    method: 'POST',
    path: '/v1/vms/{vm}/files/rename',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Move a file or a folder.',
    body: z.strictObject({ from: GuestPath, to: GuestPath, user }),
    handle: ({ client, params, body: { from, to, ...options }, asked }) =>
      client.vm(params.vm).files.rename(from, to, { ...options, ...asked }),
  }),
  route({
    id: 'listFolder',
    method: 'GET',
    path: '/v1/vms/{vm}/folders',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'List a folder. Links are not followed.',
    query: { ...AT, depth: Count.min(1).max(ANY_DEPTH).optional().describe('The default is 1.') },
    gives: z.object({ files: z.array(FileInfo) }),
    handle: async ({ client, params, query: { path, ...options }, asked }) => ({
      files: (await client.vm(params.vm).files.list(path, { ...options, ...asked })).map(viewOf),
    }),
  }),
  route({
    id: 'makeFolder',
    method: 'PUT',
    path: '/v1/vms/{vm}/folders',
    scopes: ['exec'],
    kind: 'waits',
    summary: 'Make a folder, and those above it.',
    query: AT,
    handle: ({ client, params, query: { path, ...options }, asked }) =>
      client.vm(params.vm).files.makeDir(path, { ...options, ...asked }),
  }),
];
