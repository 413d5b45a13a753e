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
import { ReplayRequest, Routing } from '../../schemas/records/webhook-log.js';
import { LiveRequest, LiveResponse } from '../../schemas/requests/live-exec.js';
import { STATUS } from '../../schemas/requests/status.js';
import type { StatusRequest, StatusResponse, StatusSubject } from '../../schemas/requests/status.js';
import { Name } from '../../schemas/values/names.js';
import type { Connection } from './connection/connection.js';
import { Endpoint } from './connection/rpc.js';
import { subjects } from './streams/subjects.js';

const Nudge = z.object({ vm: Name });
const Nudged = z.object({ ok: z.literal(true), attended: z.boolean() });
const AnyObject: z.ZodType<object> = z.object({});

export class LiveEndpoints {
  /** Tells a host that one of its VMs has work waiting. */
  readonly nudge = this.#endpoints(subjects.nudge, Nudge, Nudged);
  /** Asks a host whether it can take a VM. */
  readonly offer = this.#endpoints(subjects.offer, Offer, OfferAnswer);
  /** Orders a host to drain, or to serve again. */
  readonly host = this.#endpoints(subjects.liveHost, HostOrder, AnyObject);
  /** Carries the input and output of a running exec. */
  readonly exec = this.#endpoints(subjects.liveExec, LiveRequest, LiveResponse);
  /** Opens a template build on any one host. */
  readonly openBuild = this.#endpoints(() => BUILD_SUBJECT, BuildOpen, BuildOpened);
  /** Carries the uploads and progress of an open build. */
  readonly build = this.#endpoints(subjects.liveBuild, BuildRequest, BuildResponse);
  /** Asks a gateway that has this outbound target to resend a dead letter. */
  readonly outbound = this.#endpoints(subjects.liveOutbound, ResendRequest, AnyObject);
  /** Asks a gateway that has this webhook to replay a delivery. */
  readonly webhook = this.#endpoints(subjects.liveWebhook, ReplayRequest, Routing);

  constructor(private readonly bus: Connection) {}

  /** Whether a worker answers under this host id. The probe names no VM, so a live worker answers `invalid_request`. */
  hasWorker(host: string, timeoutMs: number): Promise<boolean> {
    return new Endpoint(this.bus, subjects.nudge(host), AnyObject, Nudged).request({}, timeoutMs).then(
      () => false,
      (error: unknown) => hasCode(error, 'invalid_request'),
    );
  }

  /** Asks any one host for status. See status.ts for the answers. */
  status<S extends StatusSubject>(subject: S): Endpoint<StatusRequest<S>, StatusResponse<S>> {
    const { request, response } = STATUS[subject];
    const endpoint = new Endpoint<unknown, unknown>(this.bus, subject, request, response);
    return endpoint as Endpoint<StatusRequest<S>, StatusResponse<S>>;
  }

  /** Returns the function that gives the endpoint for one host, exec, build, target or webhook. */
  #endpoints<Names extends string[], Request, Response>(
    subject: (...names: Names) => string,
    request: z.ZodType<Request>,
    response: z.ZodType<Response>,
  ): (...names: Names) => Endpoint<Request, Response> {
    return (...names) => new Endpoint(this.bus, subject(...names), request, response);
  }
}
