// The request/reply subjects that a running host or gateway serves, each with the schemas of its two bodies.
import { z } from 'zod';
import {
  BUILD_SUBJECT,
  BuildOpen,
  BuildOpened,
  BuildRequest,
  BuildResponse,
} from '../../schemas/config/template.js';
import { hasCode } from '../../schemas/errors.js';
import { ResendRequest } from '../../schemas/records/gateway.js';
import { HostOrder, Offer, OfferAnswer } from '../../schemas/records/hosts.js';
import { LiveRequest, LiveResponse } from '../../schemas/requests/live-exec.js';
import {
  STATUS,
  type StatusRequest,
  type StatusResponse,
  type StatusSubject,
} from '../../schemas/requests/status.js';
import { Name } from '../../schemas/values/names.js';
import type { Connection } from './connection/connection.js';
import { Endpoint } from './connection/rpc.js';
import { subjects } from './streams/subjects.js';

const Nudge = z.object({ vm: Name });
const Nudged = z.object({ ok: z.literal(true), attended: z.boolean() });
const AnyObject: z.ZodType<object> = z.object({});

type EndpointOf<Request, Response> = Endpoint<z.output<Request>, z.output<Response>>;

export class LiveEndpoints {
  constructor(private readonly bus: Connection) {}

  /** Tells a host that one of its VMs has work waiting. */
  nudge(host: string): EndpointOf<typeof Nudge, typeof Nudged> {
    return new Endpoint(this.bus, subjects.nudge(host), Nudge, Nudged);
  }

  /** Whether a worker answers under this host id. The probe names no VM, so a worker that hears it refuses it. */
  hasWorker(host: string, timeoutMs: number): Promise<boolean> {
    return new Endpoint(this.bus, subjects.nudge(host), AnyObject, Nudged).request({}, timeoutMs).then(
      () => false,
      (error: unknown) => hasCode(error, 'invalid_request'),
    );
  }

  /** Asks a host whether it can take a VM. */
  offer(host: string): EndpointOf<typeof Offer, typeof OfferAnswer> {
    return new Endpoint(this.bus, subjects.offer(host), Offer, OfferAnswer);
  }

  /** Orders a host to drain, or to serve again. */
  host(host: string): EndpointOf<typeof HostOrder, typeof AnyObject> {
    return new Endpoint(this.bus, subjects.liveHost(host), HostOrder, AnyObject);
  }

  /** Carries the input and output of a running exec. */
  exec(vm: string, id: string): EndpointOf<typeof LiveRequest, typeof LiveResponse> {
    return new Endpoint(this.bus, subjects.liveExec(vm, id), LiveRequest, LiveResponse);
  }

  /** Opens a template build on any one host. */
  openBuild(): EndpointOf<typeof BuildOpen, typeof BuildOpened> {
    return new Endpoint(this.bus, BUILD_SUBJECT, BuildOpen, BuildOpened);
  }

  /** Carries the uploads and progress of an open build. */
  build(id: string): EndpointOf<typeof BuildRequest, typeof BuildResponse> {
    return new Endpoint(this.bus, subjects.liveBuild(id), BuildRequest, BuildResponse);
  }

  /** Asks a gateway that has this outbound target to resend a dead letter. */
  outbound(target: string): EndpointOf<typeof ResendRequest, typeof AnyObject> {
    return new Endpoint(this.bus, subjects.liveOutbound(target), ResendRequest, AnyObject);
  }

  /** Asks any one host for status. See status.ts for the answers. */
  status<S extends StatusSubject>(subject: S): Endpoint<StatusRequest<S>, StatusResponse<S>> {
    const { request, response }: { request: z.ZodType; response: z.ZodType } = STATUS[subject];
    return new Endpoint(
      this.bus,
      subject,
      request as z.ZodType<StatusRequest<S>>,
      response as z.ZodType<StatusResponse<S>>,
    );
  }
}
