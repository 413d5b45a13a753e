import type { Duplex } from 'node:stream';
import type { Params } from '../../../../schemas/guest/protocol.js';
import type { GuestChannel } from '../guest-channel.js';
import { ReleasedExecs } from './execs.js';
import { ReleasedLink } from './link.js';
import { ReleasedTunnels } from './tunnels.js';

/** The channel in guest protocol 1, which carries only the supervisor's calls. */
export class ReleasedChannel implements GuestChannel {
  readonly link: ReleasedLink;
  readonly execs: ReleasedExecs;
  readonly tunnels: ReleasedTunnels;

  constructor(onBroken: (reason: string) => void) {
    this.link = new ReleasedLink(onBroken);
    this.execs = new ReleasedExecs(this.link);
    this.tunnels = new ReleasedTunnels(this.execs);
  }

  attach(socket: Duplex): void {
    this.link.attach(socket);
  }

  announce(params: Params<'announce'>, timeoutMs?: number): Promise<void> {
    return this.link.announce(params, timeoutMs);
  }

  thaw(params: Params<'thaw'>): Promise<void> {
    return this.link.thaw(params);
  }

  close(reason: string): void {
    this.link.close(reason);
    this.tunnels.close();
  }
}
