// In guest protocol 1 the supervisor runs the commands, and each of these calls is passed on to it as JSON.
import { z } from 'zod';
import { type ExecSpec, GuestExecResult, type ProcessSpec } from '../../../../schemas/guest/protocol.js';
import { type LiveRequest, LiveResponse } from '../../../../schemas/requests/live-exec.js';
import type { GuestExecs } from '../guest-execs.js';
import type { ReleasedLink } from './link.js';

const RunResult = GuestExecResult.nullable();
const Nothing = z.object({});

export class ReleasedExecs implements GuestExecs {
  constructor(private readonly link: Pick<ReleasedLink, 'requestWith'>) {}

  run(key: string, spec?: ExecSpec | ProcessSpec): Promise<GuestExecResult | null> {
    return this.link.requestWith('exec', { key, spec }, RunResult);
  }

  live(key: string, request: LiveRequest): Promise<LiveResponse> {
    return this.link.requestWith('execLive', { key, request }, LiveResponse);
  }

  async forget(key: string): Promise<void> {
    await this.link.requestWith('execForget', { key }, Nothing);
  }
}
