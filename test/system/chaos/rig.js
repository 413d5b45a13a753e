// Three hosts with real VMs, a cluster of three, an S3 server and a payment service, in the test's own namespace.
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { connect } from 'torpor';
import { Bus } from '#dist/src/bus/bus.js';
import { Internet } from '../../hosts/network/internet.js';
import { startCluster } from '../../support/cluster.js';
import { makeFolder, processesIn } from '../../support/folders.js';
import { Payments } from '../../support/payments.js';
import { startS3 } from '../../support/s3.js';
import { DRIVER, seedCache } from '../../support/template.js';
import { TestHost } from '../../support/test-host.js';
import { range } from '../../support/until.js';
import { World } from '../../support/world.js';
import { Proxy } from './proxy.js';

export class Rig extends World {
  payments = new Payments();
  #internet = new Internet();

  async start() {
    this.folder = await makeFolder();
    await this.#internet.start();
    this.#internet.service = this.payments.handle;
    await Promise.all([
      startCluster(join(this.folder, 'bus')).then((cluster) => (this.cluster = cluster)),
      startS3(join(this.folder, 's3')).then((s3) => (this.s3 = s3)),
    ]);
    for (const number of range(3)) {
      const proxy = new Proxy();
      const url = await proxy.listen(this.cluster.nodes.map(({ port }) => port));
      // Room for two VMs each, so that they spread.
      const options = {
        url,
        dataDir: join(this.folder, `host-${number}`),
        store: this.s3.location,
        driver: DRIVER,
        lease: '5s',
        memoryMib: 750,
        drainGrace: '1s',
      };
      const host = new TestHost(options, [
        'env',
        ...Object.entries(this.s3.env).map((pair) => pair.join('=')),
      ]);
      this.hosts.push(Object.assign(host, { proxy }));
      await seedCache(host.dataDir);
      await host.start();
    }
    this.client = await connect({ url: this.cluster.url });
    this.bus = await Bus.connect({ url: this.cluster.url, name: 'test' });
  }

  /** As a new machine in the place of one that burned. */
  async wipe(host) {
    await host.stop('SIGKILL');
    for (const { pid } of await processesIn(host.dataDir, { withSpares: true })) process.kill(pid, 'SIGKILL');
    await rm(host.dataDir, { recursive: true, maxRetries: 5 });
    await seedCache(host.dataDir);
    await host.start();
  }

  /** Says where a VM is stuck. A run cannot be repeated, so a failure must bring its own evidence. */
  async describe(vm) {
    const inGuest =
      'ps -eo stat,wchan:20,comm; cat /proc/net/tcp /proc/net/route; tail /run/torpor/agent.log';
    const looks = await Promise.allSettled([
      this.bus.vms.get(vm),
      this.events(vm).then((events) =>
        events.slice(-6).map(({ time, type, data }) => [time, type, data.error]),
      ),
      this.client.exec(vm, ['sh', '-c', inGuest], { wait: '20s' }),
    ]);
    return [
      ...looks.map(({ value, reason }) => JSON.stringify(value ?? String(reason))),
      ...this.hosts.flatMap(({ id, log }) => [id, ...log.trim().split('\n').slice(-5)]),
    ].join('\n');
  }

  async stop() {
    await Promise.all([
      this.client?.close(),
      this.bus?.close(),
      ...this.hosts.map((host) => host.stop('SIGKILL')),
    ]);
    for (const { proxy } of this.hosts) proxy.close();
    await Promise.all([this.cluster?.stop(), this.s3?.stop(), this.#internet.stop()]);
    await super.stop();
  }
}
