// The routes that read what the bus keeps about VMs: events, logs, timers, effects and dead letters. None wakes a VM.
import { z } from 'zod';
import { CloudEvent } from '../../../../schemas/events/events.js';
import { DeadLetter } from '../../../../schemas/records/dead-letter.js';
import { Count, Flag } from '../../../../schemas/requests/rest.js';
import { Effect, EffectScope } from '../../../../schemas/values/effects.js';
import { HEADER, headerValue } from '../../../../schemas/values/headers.js';
import { Name } from '../../../../schemas/values/names.js';
import { Timer } from '../../../../schemas/values/timers.js';
import { Letter, LogPiece } from '../../../../schemas/values/views.js';
import { listing, pathVm, route } from '../route.js';
import { lastEventId, RESUME_HEADER } from '../sse.js';
import { sendUntrusted } from '../streamed-response.js';

const FOLLOW_QUERY = {
  after: Count.optional().describe('Start after the event that had this id.'),
  follow: Flag.optional().describe('After the stored items, keep sending new ones.'),
};
const TimeOrAge = z.string().max(64).optional().describe('A time, or how long ago, such as "2h".');
const EndEvent = z.object({}).describe('There is no more, so do not connect again.');

export const RECORDS = [
  route('streamEvents', 'GET /v1/events', {
    scopes: ['read'],
    summary: 'Replay or follow the events, oldest first. One can come twice, with the same "id" in its data.',
    query: {
      vm: Name.optional(),
      type: z.string().max(64).optional().describe('Such as "vm.restored" or "exec.*".'),
      sender: z
        .string()
        .max(80)
        .optional()
        .describe('Who caused it, such as "token:ci", "webhook:github" or "system".'),
      since: TimeOrAge,
      until: TimeOrAge,
      ...FOLLOW_QUERY,
    },
    headers: RESUME_HEADER,
    resources: listing,
    events: { message: CloudEvent, end: EndEvent },
    async stream(call, send) {
      const { client, visibility, query, signal } = call;
      const after = lastEventId(call) ?? query.after;
      for await (const { event, seq } of client.storedEvents({ ...query, after, signal }))
        if (visibility.showsEvent(event))
          await send('message', { ...event, data: visibility.hideParent(event.data) }, seq);
      await send('end', {});
    },
  }),
  route('streamLogs', 'GET /v1/vms/{vm}/logs', {
    scopes: ['read'],
    summary: "Replay or follow the agent's output.",
    query: FOLLOW_QUERY,
    headers: RESUME_HEADER,
    resources: pathVm,
    events: { message: LogPiece, end: EndEvent },
    async stream(call, send) {
      const { client, params, query, signal } = call;
      const after = lastEventId(call) ?? query.after ?? 0;
      for await (const piece of client.logs(params.vm, { follow: query.follow, signal }))
        if (piece.seq > after) await send('message', piece, piece.seq);
      await send('end', {});
    },
  }),
  route('listTimers', 'GET /v1/vms/{vm}/timers', {
    scopes: ['read'],
    summary: "List the agent's timers.",
    resources: pathVm,
    response: z.object({ timers: z.array(Timer) }),
    handle: async ({ client, params }) => ({ timers: await client.listTimers(params.vm) }),
  }),
  route('listEffects', 'GET /v1/vms/{vm}/effects', {
    scopes: ['read'],
    summary: "List the agent's effects.",
    query: { scope: EffectScope.optional() },
    resources: pathVm,
    response: z.object({ effects: z.array(Effect) }),
    handle: async ({ client, visibility, params, query }) => ({
      effects: (await client.listEffects(params.vm, query)).filter(({ vm }) => visibility.showsName(vm)),
    }),
  }),
  route('listLetters', 'GET /v1/letters', {
    scopes: ['read'],
    summary: 'List the dead letters, oldest first.',
    query: { vm: Name.optional().describe("Only this VM's.") },
    resources: listing,
    response: z.object({ letters: z.array(Letter) }),
    handle: async ({ client, visibility, query }) => ({
      letters: (await client.listLetters(query.vm)).filter(({ vm }) => visibility.showsName(vm)),
    }),
  }),
  route('getLetter', 'GET /v1/vms/{vm}/letters/{letter}', {
    scopes: ['send'],
    summary: "Read a dead letter's headers and error.",
    resources: pathVm,
    response: DeadLetter.pick({ id: true, headers: true, error: true, attempts: true }),
    async handle({ client, params }) {
      const { id, headers, error, attempts } = await client.readLetter(params.vm, params.letter);
      return { id, headers, error, attempts };
    },
  }),
  route('readLetter', 'GET /v1/vms/{vm}/letters/{letter}/body', {
    scopes: ['send'],
    summary: "Read a dead letter's bytes.",
    resources: pathVm,
    sendsBytes: true,
    async handle({ client, params, reply }) {
      const { headers, data } = await client.readLetter(params.vm, params.letter);
      sendUntrusted(reply, data, headerValue(headers, HEADER.contentType));
    },
  }),
];
