// The baselines of a wake. A floor has the template's kernel and root image, and none of Torpor's programs in the guest.
// On the host, only the few lines of this folder start its VMM.
import { randomBytes } from 'node:crypto';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import type { Platform } from '../../../../schemas/guest/machine.js';
import { findFirecracker } from '../../../drivers/firecracker/installation.js';
import { kernelLineOn } from '../../../drivers/kernel-line.js';
import { ensureImage, measureTscKhz } from '../../../image/image.js';
import { run } from '../../../programs/run.js';
import { DEFAULT_MAX_MEMORY_MIB, shapeFor } from '../../../worker/templates/boot.js';
import { WARM_UP_MESSAGES } from '../agents.js';
import { makeInitramfs } from '../initramfs.js';
import { BareFirecracker } from './firecracker.js';
import { BareQemu } from './qemu.js';
import type { FloorFiles, FloorMachine, FloorVmm } from './vmm.js';

const RELAY = fileURLToPath(new URL('relay.c', import.meta.url));
/** The guest goes idle before its snapshot, as a VM that hibernates does. */
const IDLE_MS = 500;
const ANSWER = / is message \d+/;

/** A bare agent says "ready", and then answers each line of its input. */
const BARE_NODE = `const { readSync, writeSync } = require("fs");
const buffer = Buffer.alloc(4096);
writeSync(1, "ready\\n");
for (let count = 1; ; count++) {
  const text = buffer.toString("utf8", 0, readSync(0, buffer)).trim();
  writeSync(1, text + " is message " + count + " for process " + process.pid + "\\n");
}`;
const BARE_PYTHON = `import os
os.write(1, b"ready\\n")
count = 0
while True:
    text = os.read(0, 4096).decode().strip()
    count += 1
    os.write(1, f"{text} is message {count} for process {os.getpid()}\\n".encode())`;

export type FloorName = 'node' | 'python' | 'relay';

interface FloorOptions {
  folder: string;
  platform: Platform;
  /** The source of the relay's agent. */
  httpAgent: string;
  signal: AbortSignal;
}

export class Floor {
  private constructor(
    private readonly name: FloorName,
    private readonly vmm: FloorVmm,
    private readonly files: FloorFiles,
  ) {}

  /** Boots the guest, warms its agent and takes the snapshot. */
  static async make(name: FloorName, { folder, platform, httpAgent, signal }: FloorOptions): Promise<Floor> {
    await mkdir(folder, { recursive: true });
    const vmm = await vmmFor(platform, signal);
    const agent = { node: BARE_NODE, python: BARE_PYTHON, relay: httpAgent }[name];
    const relay = name === 'relay' && { relay: await compileRelay(folder) };
    const initramfs = await makeInitramfs(folder, { init: initOf(name, vmm.port), agent, ...relay }, signal);
    const { kernel, root } = await ensureImage(() => undefined, signal);
    const floor = new Floor(name, vmm, { folder, kernel, root, initramfs });
    const { machine, save } = await vmm.boot(floor.files);
    try {
      await machine.port.until(/^ready/);
      for (let turn = 0; turn < WARM_UP_MESSAGES; turn++) {
        await floor.#ask(machine);
        if (name !== 'relay') continue;
        machine.port.send('freeze');
        await machine.port.until(/^frozen/);
      }
      await setTimeout(IDLE_MS);
      await save();
    } finally {
      await machine.kill();
    }
    return floor;
  }

  /** Restores `count` machines at once, and has each answer. `use` gets the function that does that. */
  async during<T>(count: number, use: (wake: () => Promise<FloorMachine[]>) => Promise<T>): Promise<T> {
    const starts: Promise<FloorMachine>[] = [];
    const wakeOne = async (): Promise<FloorMachine> => {
      const start = this.vmm.restore(this.files);
      starts.push(start);
      await this.#ask(await start);
      return start;
    };
    try {
      return await use(() => Promise.all(Array.from({ length: count }, wakeOne)));
    } finally {
      for (const start of await Promise.allSettled(starts))
        if (start.status === 'fulfilled') await start.value.kill();
    }
  }

  /** Restores one machine and has it answer. `use` gets the function that pauses it once. */
  async pausing(use: (pause: () => Promise<void>) => Promise<void>): Promise<void> {
    const machine = await this.vmm.restore(this.files, true);
    try {
      await this.#ask(machine);
      await use(machine.pause);
    } finally {
      await machine.kill();
    }
  }

  async #ask({ port }: FloorMachine): Promise<void> {
    port.send(
      this.name === 'relay' ? `${Math.round(Date.now() / 1000)} ${randomBytes(16).toString('hex')}` : 'ping',
    );
    await port.until(ANSWER);
  }
}

async function vmmFor(platform: Platform, signal: AbortSignal): Promise<FloorVmm> {
  const spec = { platform, shape: shapeFor(DEFAULT_MAX_MEMORY_MIB) };
  // Zeroing freed pages serves only a snapshot's size, and would slow the floor.
  const line = [...kernelLineOn(platform), 'init_on_free=0'];
  if (platform.driver === 'firecracker')
    return new BareFirecracker((await findFirecracker()).path, spec, line.join(' '), signal);
  if (platform.accelerator === 'tcg')
    line.push(`mitigations=off tsc=reliable tsc_early_khz=${await measureTscKhz()}`);
  return new BareQemu(spec, line.join(' '), signal);
}

async function compileRelay(folder: string): Promise<Buffer> {
  await run('gcc', ['-static', '-O2', '-s', '-o', join(folder, 'relay'), RELAY]);
  return readFile(join(folder, 'relay'));
}

function initOf(name: FloorName, port: string): string {
  const commands = {
    node: 'node /run/agent',
    python: 'python3 /run/agent',
    relay: '/run/relay /usr/bin/node /run/agent',
  };
  return `#!/busybox sh
/busybox mkdir -p /dev /image
/busybox mount -t devtmpfs dev /dev
for module in /modules/*virtio_mmio.ko /modules/*virtio_blk.ko; do /busybox insmod $module; done
until [ -e /dev/vda ] && [ -e ${port} ]; do /busybox sleep 0.1; done
/busybox mount -r -t ext4 /dev/vda /image
for mount in devtmpfs:dev proc:proc sysfs:sys cgroup2:sys/fs/cgroup tmpfs:run; do
  /busybox mount -t \${mount%:*} none /image/\${mount#*:}
done
/busybox mkdir /image/run/torpor /image/sys/fs/cgroup/agent
/busybox cp /agent /relay /image/run 2>/dev/null
exec 0<>$(echo ${port}) 1>&0
/busybox stty -echo 2>/dev/null
PATH=/usr/bin exec /busybox chroot /image ${commands[name]}
`;
}
