// What a command's file declares. The client's call, the REST route and the API documents are derived from it.
import type { z } from 'zod';
import type { Scope } from '../config/gateway.js';
import type { EventKind } from '../events/events.js';
import { Vm } from '../values/views.js';
import type { Resource } from './resources.js';

export type Endpoint = `${'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE'} /${string}`;

/** Where a REST route is, and who may call it. */
export interface RouteBase {
  /** OpenAPI's `operationId`. */
  id: string;
  endpoint: Endpoint;
  /** A token needs all of these scopes. */
  scopes: readonly [Scope, ...Scope[]];
  /** A token that is limited to some VMs is refused, before anything of its request is read. */
  isFleetWide?: true;
  /** The status of a success. The default is 200, or 204 if the response has no body. */
  status?: 201 | 202;
}

/** A route that sends one command, whose body is made of the path's parameters and the request's body. */
export interface PlainRoute<Body = unknown, Result = unknown, Response = unknown> extends RouteBase {
  /** The section of the OpenAPI document that lists it. */
  tag: 'vms' | 'messages' | 'commands' | 'links' | 'snapshots' | 'branching' | 'records' | 'fleet';
  body?: z.ZodObject;
  /** The command's name for each field that the request's body calls something else. */
  renames?: Record<string, string>;
  /** The response's body, and how to make it from the command's result. */
  response?: { schema: z.ZodType<Response>; from(result: Result, body: Body): NoInfer<Response> };
}

/** `control`: the VM's owner runs the command, in order with that VM's other work. `none`: any host runs it at once. */
export type Lane = 'control' | 'none';

export interface CommandDeclaration<Body = z.ZodObject, Result = z.ZodObject, Response = unknown> {
  subject: string;
  summary: string;
  body: Body;
  /** The fields of a successful result, without `ok`. */
  result: Result;
  /** The events that the command can cause, besides `command.rejected`. */
  events: EventKind[];
  lane: Lane;
  /** After a recovery, the command waits until the VM has replayed the messages that it had already answered. */
  waitsForReplay?: boolean;
  /** The field that names what the command is about. The result is published under that name. The default is `vm`. */
  target?: 'vm' | 'snapshot' | 'template';
  /** What the command touches, in the order in which a gateway checks access to it. */
  resources(body: z.output<Body>): Resource[];
  /** Left out if the command has no REST route, or one that is written by hand in src/gateway/rest/routes/. */
  rest?: PlainRoute<z.output<Body>, z.output<Result>, Response>;
}

/** The events of a command that may have to wake its VM. */
export const WAKE_EVENTS: EventKind[] = [
  'vm.restored',
  'vm.failed',
  'vm.unplaced',
  'upgrade.failed',
  'tunnel.closed',
];

export const RESPOND_WITH_VM = { schema: Vm, from: ({ vm }: { vm: Vm }): Vm => vm };

type Defaulted = Required<Pick<CommandDeclaration, 'waitsForReplay' | 'target'>>;

/** Fills in the defaults, and keeps the exact types from which the table derives its own. */
export function declareCommand<Subject extends string, L extends Lane, Body, Result, Response>(
  declaration: CommandDeclaration<Body, Result, Response> & { subject: Subject; lane: L },
): CommandDeclaration<Body, Result, Response> & { subject: Subject; lane: L } & Defaulted {
  return { waitsForReplay: false, target: 'vm', ...declaration };
}
