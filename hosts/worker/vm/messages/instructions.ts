// The headers by which a message tells the host what to do with its VM.
import { z } from 'zod';
import { CreateVm } from '../../../../schemas/commands/vm/create.js';
import { TorporError } from '../../../../schemas/errors.js';
import { parse, parseJson } from '../../../../schemas/parsing/parse.js';
import { HEADER, headerValue, PROXY_HEADERS } from '../../../../schemas/values/headers.js';
import { unknownVm } from '../../../../src/bus/repositories/records/vms.js';
import type { Message } from '../../../../src/bus/stored.js';

/** The right to send messages must not be a right to choose a VM's options, or to delete it. */
export function assertMayInstruct({ headers, isProxied }: Message): void {
  const header = PROXY_HEADERS.find((name) => headerValue(headers, name) !== undefined);
  if (header === undefined || isProxied) return;
  const message = `Only a gateway may set the header ${header}, and no gateway has signed this message. Leave it out, or connect the gateway to the bus with the role "gateway".`;
  throw new TorporError('forbidden', message);
}

export function createRequestOf(vm: string, { headers }: Message): CreateVm {
  const template = headerValue(headers, HEADER.template);
  const snapshot = headerValue(headers, HEADER.snapshot);
  if (template === undefined && snapshot === undefined) throw unknownVm(vm);
  const json = Buffer.from(headerValue(headers, HEADER.options) ?? '{}');
  const options = parseJson(z.looseObject({}), json, `header ${HEADER.options}`);
  return parse(
    CreateVm,
    { ...options, vm, template, snapshot },
    `header ${HEADER.template} or ${HEADER.snapshot}`,
  );
}

export function isDroppedIfNoVm({ headers }: Message): boolean {
  return headerValue(headers, HEADER.ifMissing) === 'drop';
}

export function deletesVm({ headers, isProxied }: Message): boolean {
  return isProxied === true && headerValue(headers, HEADER.afterReply) === 'delete';
}
