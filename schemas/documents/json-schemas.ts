import { z } from 'zod';
import { BUDGETS } from '../budgets.js';
import { ExecOutput, WentBackTo } from '../commands/results.js';
import { ALL_COMMANDS } from '../commands/table.js';
import { GatewayFile } from '../config/gateway.js';
import {
  BUILD_LIMITS,
  BuildNews,
  BuildOpen,
  BuildOpened,
  BuildRequest,
  BuildResponse,
  TemplateFile,
} from '../config/template.js';
import { ErrorBody } from '../errors.js';
import { CloudEvent, EVENT_DATA } from '../events/events.js';
import { ExecExit, Process, Signal, TerminalSize } from '../guest/processes.js';
import { LIMITS } from '../limits.js';
import { DeadLetter } from '../records/dead-letter.js';
import { GATEWAY_LIMITS, OutboundLetter, OutboundRecord } from '../records/gateway.js';
import { Host, HostOrder } from '../records/hosts.js';
import {
  DeliveryOutcome,
  DeliveryRecord,
  Routing,
  WEBHOOK_LOG_LIMITS,
  WebhookAnswer,
  WebhookDelivery,
} from '../records/webhook-log.js';
import { LiveRequest, LiveResponse } from '../requests/live-exec.js';
import { TunnelRequest, TunnelResponse } from '../tunnel/control.js';
import { STATUS } from '../requests/status.js';
import { Effect } from '../values/effects.js';
import { HttpApp } from '../values/http-app.js';
import { Timer } from '../values/timers.js';
import { TunnelCounts } from '../values/tunnels.js';
import * as views from '../values/views.js';
import { fileJsonSchema } from './file-json-schema.js';
import { anyResult, successOrFailure } from './result-schemas.js';

/** The contents of schemas/json/: the contract as JSON Schema, by file name. */
export function jsonSchemas(): Map<string, unknown> {
  const schemas = new Map<string, z.ZodType>([
    ['result', anyResult()],
    ['event', CloudEvent],
    ['dead-letter', DeadLetter],
    ['live.exec.request', LiveRequest],
    ['live.exec.response', LiveResponse],
    ['tunnel.control.request', TunnelRequest],
    ['tunnel.control.response', TunnelResponse],
    ['live.host.request', HostOrder],
    ['live.template.build.request', BuildOpen],
    ['live.build.request', BuildRequest],
    ['live.build.response', BuildResponse],
  ]);
  for (const { subject, body, result } of ALL_COMMANDS)
    schemas.set(`command.${subject}`, body).set(`result.${subject}`, successOrFailure(result.shape));
  for (const [kind, data] of Object.entries(EVENT_DATA)) schemas.set(`event.${kind}`, data);
  for (const [subject, { request, response }] of Object.entries(STATUS))
    schemas.set(`${subject}.request`, request).set(`${subject}.response`, response);
  // The input side of each schema is written, where an object that is not strict allows the fields of later releases.
  const documents = new Map<string, object>();
  for (const [title, schema] of schemas) documents.set(title, z.toJSONSchema(schema, { io: 'input' }));
  documents.set('template', fileJsonSchema(TemplateFile)).set('gateway', fileJsonSchema(GatewayFile));
  documents.set('definitions', definitions([...schemas.values()]));
  return new Map([...documents].map(([title, json]) => [`${title}.json`, { title, ...json }]));
}

/**
 * What a generator of clients needs besides the documents above, which repeat these values without naming them:
 * the names of the shared values, the limits, and the advice to give when a pattern does not match.
 */
function definitions(schemas: z.ZodType[]): object {
  const named = {
    ...views,
    ...{ ErrorBody, Host, HttpApp, Effect, Timer, WentBackTo, TunnelCounts },
    ...{ Process, Signal, ExecExit, ExecOutput, TerminalSize, BuildNews, BuildOpened },
    ...{ OutboundLetter, OutboundRecord, DeliveryRecord, Routing, WebhookAnswer, WebhookDelivery },
  };
  const constants = {
    LIMITS,
    BUDGETS,
    BUILD_LIMITS,
    GATEWAY_LIMITS,
    WEBHOOK_LOG_LIMITS,
    WEBHOOK_OUTCOMES: { all: DeliveryOutcome.options },
    COMMAND_TARGETS: Object.fromEntries(ALL_COMMANDS.map(({ subject, target }) => [subject, target])),
    PATTERN_ADVICE: patternAdvice(schemas),
  };
  const $defs: Record<string, object> = {};
  for (const [name, schema] of Object.entries(named)) {
    const json = z.toJSONSchema(schema, { io: 'input' });
    delete json.$schema;
    $defs[name] = json;
  }
  for (const [name, value] of Object.entries(constants)) $defs[name] = { const: value };
  return { $schema: 'https://json-schema.org/draft/2020-12/schema', $defs };
}

function patternAdvice(schemas: z.ZodType[]): Record<string, string> {
  const advice: Record<string, string> = {};
  const collect = ({ zodSchema }: { zodSchema: z.core.$ZodType }): void => {
    for (const check of zodSchema._zod.def.checks ?? []) {
      if (!(check instanceof z.core.$ZodCheckRegex)) continue;
      const { pattern, error } = check._zod.def;
      const message = error?.({ code: 'invalid_format', format: 'regex', input: '' } as never);
      if (typeof message === 'string') advice[pattern.source] = message;
    }
  };
  for (const schema of schemas) z.toJSONSchema(schema, { io: 'input', override: collect });
  return advice;
}
