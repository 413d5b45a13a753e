// What is kept about VMs. Only to resend a letter wakes one.
import { z } from 'zod';
import { Count, Flag } from '../../../../schemas/requests/rest.js';
import { SettleEffect } from '../../../../schemas/commands/table.js';
import { Effect, EffectScope } from '../../../../schemas/values/effects.js';
import { CloudEvent } from '../../../../schemas/events/events.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { Name } from '../../../../schemas/values/names.js';
import { DeadLetter } from '../../../../schemas/records/vm.js';
import { Timer } from '../../../../schemas/values/timers.js';
import { Letter, LogPiece } from '../../../../schemas/values/views.js';
import { INERT } from '../outlet.js';
import { route } from '../route.js';
import { lastEventId, RESUMES } from '../sse.js';
import { typeOfBytes } from './messages.js';

const FOLLOWED = {
  after: Count.optional().describe('Only those after the event that had this id.'),
  follow: Flag.optional().describe('Go on after what is stored.'),
};
const Moment = z
  .string()
  .max(64)
  .optional()
  .describe('A time, or a duration such as "2h" for that long ago.');
const End = z.object({}).describe('There is no more, so do not connect again.');

export const RECORDS = [
  route({
    id: 'streamEvents',
    method: 'GET',
    path: '/v1/events',
    scopes: ['read'],
    summary: 'Replay or follow the events, oldest first. One can come twice, with the same "id" in its data.',
    query: {
      vm: Name.optional(),
      type: z.string().max(64).optional().describe('Such as "vm.restored" or "exec.*".'),
      ...{ since: Moment, until: Moment, ...FOLLOWED },
    },
    headers: RESUMES,
    events: { message: CloudEvent, end: End },
    async stream(call, send) {
      const { client, reach, query, signal } = call;
      if (query.vm !== undefined) reach.assert(query.vm);
      const after = lastEventId(call) ?? query.after;
      for await (const { event, seq } of client.storedEvents({ ...query, after, signal }))
        if (reach.sees(event)) await send('message', { ...event, data: reach.hideParent(event.data) }, seq);
      await send('end', {});
    },
  }),
  route({
    id: 'streamLogs',
    method: 'GET',
    path: '/v1/vms/{vm}/logs',
    scopes: ['read'],
    summary: "Replay or follow the agent's output.",
    query: FOLLOWED,
    headers: RESUMES,
    events: { message: LogPiece, end: End },
    async stream(call, send) {
      const { client, params, query, signal } = call;
      const after = lastEventId(call) ?? query.after ?? 0;
      for await (const piece of client.logs(params.vm, { follow: query.follow, signal }))
        if (piece.seq > after) await send('message', piece, piece.seq);
      await send('end', {});
    },
  }),
  route({
    id: 'listTimers',
    method: 'GET',
    path: '/v1/vms/{vm}/timers',
    scopes: ['read'],
    summary: "List the agent's timers.",
    gives: z.object({ timers: z.array(Timer) }),
    handle: async ({ client, params }) => ({ timers: await client.listTimers(params.vm) }),
  }),
  route({
    id: 'listEffects',
    method: 'GET',
    path: '/v1/vms/{vm}/effects',
    scopes: ['read'],
    summary: "List the agent's effects.",
    query: { scope: EffectScope.optional() },
    gives: z.object({ effects: z.array(Effect) }),
    handle: async ({ client, reach, params, query }) => ({
      effects: (await client.listEffects(params.vm, query)).filter(({ vm }) => reach.has(vm)),
    }),
  }),
  route({
    id: 'settleEffect',
    method: 'POST',
    path: '/v1/vms/{vm}/effects/settle',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Say how an unknown effect ended.',
    body: z.strictObject(SettleEffect.shape).omit({ vm: true }),
    gives: Effect,
    handle({ client, reach, params, body: { key, ...outcome }, asked }) {
      if (outcome.scope === 'family') reach.assertUnlimited("a whole family's effects");
      return client.settleEffect(params.vm, key, { ...outcome, ...asked });
    },
  }),
  route({
    id: 'listLetters',
    method: 'GET',
    path: '/v1/letters',
    scopes: ['read'],
    summary: 'List the dead letters, oldest first.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    gives: z.object({ letters: z.array(Letter) }),
    async handle({ client, reach, query }) {
      if (query.vm !== undefined) reach.assert(query.vm);
      return { letters: (await client.listLetters(query.vm)).filter(({ vm }) => reach.has(vm)) };
    },
  }),
  route({
    id: 'getLetter',
    method: 'GET',
    path: '/v1/vms/{vm}/letters/{letter}',
    scopes: ['send'],
    summary: "Read a dead letter's headers and error.",
    gives: DeadLetter.pick({ id: true, headers: true, error: true, attempts: true }),
    async handle({ client, params }) {
      const { id, headers, error, attempts } = await client.readLetter(params.vm, params.letter);
      return { id, headers, error, attempts };
    },
  }),
  route({
    id: 'readLetter',
    method: 'GET',
    path: '/v1/vms/{vm}/letters/{letter}/body',
    scopes: ['send'],
    summary: "Read a dead letter's bytes.",
    givesBytes: true,
    async handle({ client, params, reply }) {
      const { headers, data } = await client.readLetter(params.vm, params.letter);
      void reply
        .headers(INERT)
        .type(typeOfBytes(headerValue(headers, HEADER.contentType)))
        .send(Buffer.from(data));
    },
  }),
  route({
    id: 'resendLetter',
    method: 'POST',
    path: '/v1/vms/{vm}/letters/{letter}/resend',
    scopes: ['send', 'manage'],
    kind: 'stored',
    summary: 'Put a dead letter back in the inbox, under a new id.',
    gives: z.object({ id: Name }),
    status: 202,
    async handle({ client, reach, secrets, params, asked }) {
      // Its headers would create the VM from that template or snapshot, whatever that is by now.
      if (reach.isLimited || secrets.isLimited) {
        const { headers } = await client.readLetter(params.vm, params.letter);
        const [template, snapshot] = [HEADER.template, HEADER.snapshot].map((name) =>
          headerValue(headers, name),
        );
        await reach.assertSnapshot(snapshot);
        if ((template ?? snapshot) !== undefined)
          await secrets.checkCreate(params.vm, { template, snapshot });
      }
      return { id: await client.resendLetter(params.vm, params.letter, asked) };
    },
  }),
  route({
    id: 'deleteLetter',
    method: 'DELETE',
    path: '/v1/vms/{vm}/letters/{letter}',
    scopes: ['manage'],
    kind: 'stored',
    summary: 'Delete a dead letter.',
    handle: ({ client, params, asked }) => client.deleteLetter(params.vm, params.letter, asked),
  }),
];
