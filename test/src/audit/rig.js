import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { connect } from 'torpor';
import { startNatsServer } from '#dist/hosts/tools/local/nats-server.js';
import { toCloudEvent } from '#dist/src/lifecycle/cloud-event.js';
import { Bus } from '#dist/src/bus/bus.js';
import { ensureStreams } from '#dist/src/bus/streams/set-up.js';
import { makeFolder, removeFolder } from '../../support/folders.js';

/** A real bus with no host, for events that a test writes itself. */
export class Rig {
  async start() {
    this.folder = await makeFolder();
    await this.startBus();
    this.client = await connect({ url: this.url });
    this.bus = await Bus.connect({ url: this.url, name: 'test' });
    await ensureStreams(this.bus);
  }

  /** On the same address each time. */
  async startBus() {
    const earlier = this.url && new URL(this.url);
    this.server = await startNatsServer({
      folder: join(this.folder, 'bus'),
      port: earlier && Number(earlier.port),
      password: earlier?.password,
    });
    this.url = this.server.url;
  }

  /** Without an id for the bus, so that a repeat is stored again. */
  async publish(...events) {
    while (events.length > 0) {
      await Promise.all(
        events.splice(0, 500).map((event) => {
          const subject = `${event.type.replace('torpor.', 'event.')}.${event.subject}`;
          return this.bus.call(() => this.bus.js.publish(subject, JSON.stringify(event)));
        }),
      );
    }
  }

  async resetStream() {
    await this.bus.call(() => this.bus.jsm.streams.delete('TORPOR_EVENTS'));
    await ensureStreams(this.bus);
  }

  async stop() {
    await Promise.all([this.client?.close(), this.bus?.close()]);
    await this.server?.stop();
    await removeFolder(this.folder);
  }
}

export const generation = (counter, token = randomBytes(16).toString('hex')) => ({ token, counter });

export function eventOf(vm, sequence, kind = 'vm.signalled', data = {}, time = new Date()) {
  const uid = `uid-${vm}`;
  return toCloudEvent(
    { kind, data: { uid, ...data } },
    { id: `${uid}-${sequence}`, source: `/torpor/vms/${uid}`, subject: vm, time, sequence },
  );
}
