// Every subject is built here, from names that were checked: a `*` or a `.` in a name would reach other VMs' data.
import type { EffectScope } from '../../../schemas/values/effects.js';
import { Name, UNREADABLE_NAME } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import { type Position, positionKey } from '../../../schemas/records/position.js';

function token(name: string): string {
  return name === UNREADABLE_NAME ? name : parse(Name, name, 'name');
}

function tokenOrAny(name: string | undefined): string {
  return name === undefined ? '*' : token(name);
}

export const PREFIX = {
  inbox: 'vm.inbox.',
  part: 'vm.part.',
  urgent: 'urgent.',
  control: 'torpor.control.',
  held: 'torpor.held.',
  full: 'torpor.full.',
  descendants: 'torpor.descendants.',
  link: 'torpor.link.',
  owner: 'torpor.owner.',
  host: 'torpor.host.',
  fleet: 'torpor.fleet.',
  tunnelControl: 'tunnel.control.',
} as const;

export const subjects = {
  /** In the inbox's stream, only a command's subject has two tokens. */
  commands: '*.*',
  inbox: (vm: string): string => PREFIX.inbox + token(vm),
  reply: (vm: string, id: string): string => `vm.reply.${token(vm)}.${token(id)}`,
  chunk: (vm: string, id: string): string => `vm.chunk.${token(vm)}.${token(id)}`,
  part: (vm: string, key: string, index: number): string =>
    `${PREFIX.part}${token(vm)}.${token(key)}.${index}`,
  parts: (vm: string, key?: string): string => `${PREFIX.part}${token(vm)}.${tokenOrAny(key)}.*`,
  chunks: (vm: string): string => `vm.chunk.${token(vm)}.*`,
  replies: (vm: string | undefined): string => `vm.reply.${tokenOrAny(vm)}.*`,
  outbox: (vm: string | undefined): string => `vm.outbox.${tokenOrAny(vm)}`,
  alarm: (vm: string): string => `torpor.alarm.${token(vm)}`,
  /** The wake-ups for snapshots and for deleted VMs go under names that no VM can have. */
  expiry: 'torpor.alarm._snapshot',
  deleted: 'torpor.alarm._deleted',
  signals: (uid: string): string => `torpor.signal.${token(uid)}`,
  waits: (uid: string): string => `torpor.wait.${token(uid)}`,
  log: (uid: string): string => `torpor.log.${token(uid)}`,
  /** The prefix of a table of effects. `owner` is the uid of a VM or of a family. */
  effects: (scope: EffectScope, owner: string): string => `torpor.effect.${scope}.${token(owner)}.`,
  /** Each argument is a uid, and one that is left out matches any. */
  forks: (family: string, parent?: string, child?: string): string =>
    `torpor.fork.${tokenOrAny(family)}.${tokenOrAny(parent)}.${tokenOrAny(child)}`,
  /** Where the keys of a user, or of one host or gateway, are stored. Without arguments it matches every key. */
  signer: (kind?: 'user' | 'proxy', name?: string): string =>
    `torpor.signer.${kind ?? '*'}.${tokenOrAny(name)}`,
  liveBuild: (id: string): string => `live.build.${token(id)}`,
  deadLetters: (vm: string | undefined): string => `dead.letter.${tokenOrAny(vm)}.*`,
  result: (name: string, id: string): string => `result.${token(name)}.${token(id)}`,
  results: (name: string): string => `result.${token(name)}.*`,
  usedId: (kind: 'result' | 'reply', name: string, id: string): string =>
    `torpor.id.${kind}.${token(name)}.${token(id)}`,
  /** `type` is a CloudEvent's type, such as `torpor.vm.created`. */
  event: (type: string, name: string): string => `${type.replace(/^torpor\./, 'event.')}.${token(name)}`,
  events: (kind: string | undefined, name: string | undefined): string =>
    `event.${kind ?? '*.*'}.${tokenOrAny(name)}`,
  liveExec: (vm: string, id: string): string => `live.exec.${token(vm)}.${token(id)}`,
  tunnelControl: (vm: string | undefined): string => PREFIX.tunnelControl + tokenOrAny(vm),
  tunnelIn: (vm: string, id: string): string => `tunnel.in.${token(vm)}.${token(id)}`,
  tunnelOut: (vm: string, id: string): string => `tunnel.out.${token(vm)}.${token(id)}`,
  tunnelForward: (host: string): string => `torpor.tunnel.${token(host)}`,
  control: (vm: string): string => PREFIX.control + token(vm),
  owned: (host: string): string => `${PREFIX.owner}${token(host)}.`,
  owner: (host: string, vm: string): string => subjects.owned(host) + token(vm),
  nudge: (host: string): string => `torpor.nudge.${token(host)}`,
  offer: (host: string): string => `torpor.offer.${token(host)}`,
  liveHost: (host: string): string => `live.host.${token(host)}`,
  liveOutbound: (target: string): string => `live.outbound.${token(target)}`,
  /** In `outboundLetters` and `webhookBodies`, an argument that is left out matches any. */
  outboundLetters: (vm?: string, letter?: string, bytes?: number): string =>
    ['dead.outbound', ...[vm, letter].map((part) => (part ? token(part) : '*')), bytes ?? '*'].join('.'),
  webhookBodies: (digest?: string): string => `torpor.hook.${digest ? token(digest) : '*'}`,
  liveWebhook: (hook: string): string => `live.webhook.${token(hook)}`,
  /** In `deliveries` and `noise`, a part that is left out matches any. */
  deliveries: (parts: { [Part in 'hook' | 'eventKey' | 'idKey' | 'outcome']?: string | undefined }): string =>
    ['torpor.delivery', ...[parts.hook, parts.eventKey, parts.idKey, parts.outcome].map(tokenOrAny)].join(
      '.',
    ),
  noise: (hook?: string, outcome?: string): string =>
    `torpor.noise.${tokenOrAny(hook)}.${tokenOrAny(outcome)}`,
  payload: (digest: string, index: number): string => `torpor.payload.${token(digest)}.${index}`,
  deadLetter: (vm: string, position: Position): string => `dead.letter.${token(vm)}.${positionKey(position)}`,
  heldLetter: (vm: string, position: Position): string =>
    `${PREFIX.held}${token(vm)}.${positionKey(position)}`,
  heldLetters: (vm: string | undefined): string => `${PREFIX.held}${tokenOrAny(vm)}.*`,
  deadBody: (vm: string, position: Position): string => `dead.body.${token(vm)}.${positionKey(position)}`,
};
