// The route that lists links. Those that make and revoke them are declared with their commands.
import { z } from 'zod';
import { Link } from '../../../../schemas/values/views.js';
import { pathVm, route } from '../route.js';

export const LINKS = [
  route('listUrls', 'GET /v1/vms/{vm}/urls', {
    scopes: ['read'],
    summary: "List a VM's links that have not expired, without their tokens.",
    resources: pathVm,
    response: z.object({ urls: z.array(Link) }),
    handle: async ({ vm }) => ({ urls: await vm.urls() }),
  }),
];
