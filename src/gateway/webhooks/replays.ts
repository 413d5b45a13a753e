// Serves `torpor webhook replay`: sends an event that the log has kept through the routes that are in force now.
import { TorporError } from '../../../schemas/errors.js';
import type { Routing } from '../../../schemas/records/webhook-log.js';
import type { Sender } from '../../../schemas/values/sender.js';
import { GATEWAY_RECORDS } from '../../client/gateway-records.js';
import type { Webhook } from '../config.js';
import { dispatch, type DispatchDeps } from './dispatch.js';
import { Payload } from './payload.js';

export async function replay(
  deps: DispatchDeps,
  hook: Webhook,
  key: string,
  by: Sender | undefined,
): Promise<Routing> {
  const { webhookLog, webhookPayloads } = deps.client[GATEWAY_RECORDS];
  const { record } = (await webhookLog.get(key)) ?? {};
  // One webhook's secret does not vouch for an event under another's routes.
  const kept = record?.hook === hook.name && record.payload && (await webhookPayloads.read(record.payload));
  if (!kept) {
    const message = `The log no longer has the payload of the entry ${key} of ${hook.name}. Have the provider deliver it again.`;
    throw new TorporError('not_found', message);
  }
  const event = { ...kept.record, payload: Payload.parse(kept.payload) };
  return dispatch(deps, { hook, event, replay: { of: key, by } });
}
