// Makes, lists and revokes a VM's links.
import type { CommandBody } from '../../../schemas/commands/table.js';
import { hasExpired } from '../../../schemas/values/links.js';
import type { Link, NewLink } from '../../../schemas/values/views.js';
import { call } from './commands.js';
import { assertKnown, REQUEST_OPTIONS, type RequestOptions, splitOptions } from './options.js';
import { getVm } from './status.js';
import { type VmContext, withContextSignal } from './vm-context.js';

export type UrlOptions = RequestOptions & Omit<CommandBody<'vm.link'>, 'vm' | 'port'>;

export async function createLink(context: VmContext, port: number, options: UrlOptions): Promise<NewLink> {
  const [fields, request] = splitOptions(options);
  const body = { ...fields, vm: context.name, port };
  return (await call(context.bus, 'vm.link', body, withContextSignal(context, request))).link;
}

export async function listLinks({ bus, name }: VmContext): Promise<Link[]> {
  const { links = [] } = await getVm(bus, name);
  return links.filter((link) => !hasExpired(link, Date.now()));
}

export async function revokeLink(
  context: VmContext,
  idOrUrl: string,
  options: RequestOptions,
): Promise<void> {
  assertKnown('revokeUrl', options, REQUEST_OPTIONS);
  const link = /^https?:\/\/(\w+)\./.exec(idOrUrl)?.[1] ?? idOrUrl;
  await call(context.bus, 'vm.unlink', { vm: context.name, link }, withContextSignal(context, options));
}
