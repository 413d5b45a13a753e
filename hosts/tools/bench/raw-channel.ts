// The baseline for uploads and downloads: `dd` on the driver's channel, in a guest that has none of Torpor's programs.
import { once } from 'node:events';
import { createReadStream, createWriteStream } from 'node:fs';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { TorporError } from '../../../schemas/errors.js';
import type { Machine } from '../../drivers/driver.js';
import { ensureImage, measureTscKhz } from '../../image/image.js';
import type { LocalSnapshot } from '../../snapshots/cache/local.js';
import type { Harness } from './harness.js';
import { makeInitramfs } from './initramfs.js';

/** Python only opens the channel, which a shell cannot do for a vsock. A restore ends a vsock's connection. */
const SERVE_SHELL = `
import glob, os, socket, subprocess
ports = glob.glob("/dev/vport*p1")
if not ports:
    server = socket.socket(socket.AF_VSOCK)
    server.bind((socket.VMADDR_CID_ANY, 1024))
    server.listen()
while True:
    channel = os.open(ports[0], os.O_RDWR) if ports else server.accept()[0].detach()
    subprocess.run(["sh"], stdin=channel, stdout=channel)
    os.close(channel)`;

const INIT = `#!/busybox sh
/busybox mkdir -p /dev /image
/busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do /busybox insmod $module; done
until [ -e /dev/vdc ] && { [ "$torpor_channel" = vsock ] || [ -e /dev/vport*p1 ]; }; do /busybox sleep 0.1; done
/busybox mount -r -t ext4 /dev/vdb /image
/busybox mount -t ext4 -o noatime,noinit_itable /dev/vdc /image/tmp
/busybox mount -t devtmpfs dev /image/dev
exec /busybox chroot /image /usr/bin/python3 -c '${SERVE_SHELL}'
`;

/** A shell on the channel of a machine with the template's kernel, disks and size. Its /tmp is the writable disk. */
export class RawChannel {
  private constructor(
    private readonly channel: Duplex,
    private readonly signal: AbortSignal,
  ) {}

  /** The machine is restored from a capture, as a VM's is, because a booted machine's memory is slower to write. */
  static during<T>(
    bench: Harness,
    template: LocalSnapshot,
    use: (raw: RawChannel) => Promise<T>,
  ): Promise<T> {
    const { driver, options } = bench;
    const { shape } = template.manifest;
    const connect = async (machine: Machine): Promise<RawChannel> => {
      await machine.resume();
      const raw = new RawChannel(await machine.connect(), options.signal);
      await raw.run('true');
      return raw;
    };
    return bench.inFolder(async (folder) => {
      const image = await ensureImage(() => undefined, options.signal);
      const initramfs = await makeInitramfs(folder, { init: INIT }, options.signal);
      const booted = await driver.boot(bench.newFolder(), shape, { ...image, initramfs, measureTscKhz });
      const { devices, memory, disk } = await connect(booted)
        .then(() => booted.capture(folder, undefined, { beforePause: () => Promise.resolve() }))
        .finally(() => booted.kill());
      const [system, root] = [join(template.folder, 'system'), join(template.folder, 'root')];
      const empty = await driver.prepare(
        bench.newFolder(),
        { shape, platform: booted.platform },
        { memory: memory.file, disk: disk.file, system, root },
      );
      const machine = await empty.load({ devices, memory: [], disk: [] });
      try {
        const raw = await connect(machine);
        await machine.grow(shape.memoryMib);
        return await use(raw);
      } finally {
        await machine.kill();
      }
    });
  }

  async run(line: string): Promise<void> {
    this.channel.write(`${line}; echo $?\n`);
    await this.#expectSuccess();
  }

  async upload(from: string, to: string, bytes: number): Promise<void> {
    // The data follows the shell's first answer, or the shell would read some of it.
    this.channel.write(`echo 0; ${copy(bytes)} of=${to}; echo $?\n`);
    await this.#expectSuccess();
    // A `pipeline` that does not end the channel would leave its listeners on it.
    for await (const data of createReadStream(from))
      if (!this.channel.write(data)) await once(this.channel, 'drain', { signal: this.signal });
    await this.#expectSuccess();
  }

  async download(from: string, to: string, bytes: number): Promise<void> {
    this.channel.write(`${copy(bytes)} if=${from}\n`);
    await pipeline(this.#read(bytes), createWriteStream(to), { signal: this.signal });
  }

  async *#read(bytes: number): AsyncGenerator<Buffer> {
    for (let left = bytes; left > 0;) {
      const data = this.channel.read() as Buffer | null;
      if (data) {
        left -= data.length;
        yield data;
      } else await once(this.channel, 'readable', { signal: this.signal });
    }
  }

  async #expectSuccess(): Promise<void> {
    let answer = '';
    for await (const data of this.#read('0\n'.length)) answer += data.toString();
    if (answer !== '0\n')
      throw new TorporError('internal', `The benchmark's bare guest failed with code ${answer}.`);
  }
}

function copy(bytes: number): string {
  return `dd bs=128K iflag=count_bytes,fullblock count=${bytes} status=none`;
}
