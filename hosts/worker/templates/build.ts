// The steps from a template's file to its next version. Nothing is changed until the last.
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import { durationMs } from '../../../schemas/values/duration.js';
import { TorporError } from '../../../schemas/errors.js';
import { MIB } from '../../../schemas/limits.js';
import type { Network } from '../../../schemas/values/network.js';
import { DEFAULT_OPTIONS, Options } from '../../../schemas/values/options.js';
import type { BuildNews, TemplateFile } from '../../../schemas/config/template.js';
import { type Template, TemplateVersion } from '../../../schemas/values/views.js';
import { publishEvent } from '../../../src/bus/repositories/events.js';
import { addVersion } from '../../../src/bus/repositories/templates.js';
import { toCloudEvent } from '../../../src/lifecycle/cloud-event.js';
import { mergeOptions } from '../../../src/lifecycle/transitions/options.js';
import { chooseDrivers } from '../../drivers/choose.js';
import type { Driver } from '../../drivers/driver.js';
import { digestOf } from '../../image/cache.js';
import { ensureDebianRoot, ensureImage, type Image, makeWritableDisk } from '../../image/image.js';
import { buildOciRoot, type ImageSettings } from '../../image/oci.js';
import { assertOptionsFit } from '../vm/commands/check-options.js';
import { makeTemplate } from './bake.js';
import { DEFAULT_MAX_MEMORY_MIB, machineMemoryMib, shapeFor } from './boot.js';
import { type Guest, newToken } from '../machines/guest.js';
import { attend, awaitReady, BUSYBOX, runIn } from './preparing.js';
import type { Services } from '../services.js';
import { warmUp } from './warm-up.js';

/** Holds the latest template that was built here, as its first VM is likely to follow. */
const HOLDER = '_built';
const SETUP_TIMEOUT = '30m';
const STEP_TIMEOUT_MS = 1_800_000;
const FILES = '.torpor-files.tar';

// The archive's blocks are zeroed, or the template would store its files twice.
const UNPACK = `${BUSYBOX} tar -xf /${FILES} -C /; ${BUSYBOX} shred -n 0 -z -u /${FILES}`;
// A script is run by the image's shell, or by BusyBox where there is none.
const RUN_SCRIPT = `
printf '%s\\n' "$1" > /run/setup; ${BUSYBOX} chmod +x /run/setup
case "$1" in '#!'*) exec /run/setup;; esac
[ -x /bin/sh ] && exec /bin/sh -e /run/setup
exec ${BUSYBOX} sh -e /run/setup`;
const TIDY = `${BUSYBOX} rm -f /run/setup; ${BUSYBOX} sync; echo 3 > /proc/sys/vm/drop_caches`;

interface Build {
  file: TemplateFile;
  /** Has `files` and `archive`, if they were sent. */
  scratch: string;
  tell: (news: BuildNews) => void;
  signal: AbortSignal;
}

export async function buildTemplate(services: Services, build: Build): Promise<Template> {
  const { bus, hostId, machines, networks, snapshots, step } = services;
  const { file, scratch, tell, signal } = build;
  const maxMemoryMib = file.maxMemoryMib ?? Math.max(DEFAULT_MAX_MEMORY_MIB, file.memoryMib ?? 0);
  const shape = shapeFor(maxMemoryMib, file.vcpus, file.diskMib);
  const network = networks.obstacle === undefined ? DEFAULT_OPTIONS.network : 'none';
  const defaults = {
    ...DEFAULT_OPTIONS,
    network,
    memoryMib: Math.min(DEFAULT_OPTIONS.memoryMib, maxMemoryMib),
  };
  const given = Options.partial().parse(file);
  assertOptionsFit(mergeOptions(defaults, given), maxMemoryMib);
  const setupNetwork = file.setup?.network ?? network;
  for (const policy of [setupNetwork, given.network ?? network]) networks.assertEnforceable(policy);
  const driver = await driverFor(services, build);

  const { image, settings } = await makeImage(build, shape.diskMib);
  const options = mergeOptions({ ...defaults, ...settings }, given);
  const agent = options.command && `${file.name}-${newToken()}`;
  tell({ kind: 'step', text: 'Booting' });
  const boot = { driver, folder: machines.folderOf(newToken()), shape, image, signal };
  snapshots.rouse(HOLDER);
  try {
    const { digest } = await snapshots.add(HOLDER, (folder) =>
      makeTemplate(boot, maxMemoryMib, folder, (guest) =>
        prepare(services, build, guest, { options, agent, setupNetwork, hasFiles: image.hasFiles }),
      ),
    );
    tell({ kind: 'step', text: 'Storing' });
    await snapshots.upload(digest);
    await step('build:stored', file.name);
    signal.throwIfAborted();
    const createdAt = new Date().toISOString();
    const entry = { digest, recipe: digestOf(file, scratch), options, agent, ready: file.ready, createdAt };
    const template = await addVersion(bus, file.name, entry);
    const draft = {
      kind: 'template.built',
      data: { host: hostId, template: TemplateVersion.parse(template) },
    } as const;
    await publishEvent(
      bus,
      toCloudEvent(draft, {
        id: randomUUID(),
        source: `/torpor/hosts/${hostId}`,
        subject: file.name,
        time: new Date(),
      }),
    );
    snapshots.keepOnly(HOLDER, [digest]);
    snapshots.rest(HOLDER);
    return template;
  } catch (error) {
    snapshots.keepOnly(HOLDER, []);
    throw error;
  }
}

async function driverFor({ machines }: Services, { file: { cpu } }: Build): Promise<Driver> {
  if (cpu === undefined) return machines.driver;
  const name = machines.driver.platform.driver === 'qemu' ? 'qemu' : 'firecracker';
  return (await chooseDrivers(name, { folder: machines.folderOf(''), cpu })).drivers[0];
}

async function makeImage(
  { file: { base = {} }, scratch, tell, signal }: Build,
  diskMib: number,
): Promise<{ image: Image & { hasFiles: boolean }; settings?: ImageSettings }> {
  const step = (text: string): void => {
    tell({ kind: 'step', text });
  };
  const image = {
    ...(await ensureImage(step, signal)),
    disk: join(scratch, 'disk'),
    hasFiles: existsSync(join(scratch, 'files')),
  };
  const files = image.hasFiles ? { [FILES]: join(scratch, 'files') } : undefined;
  const filesMib = files ? Math.ceil((await stat(files[FILES])).size / MIB) : 0;
  if (2 * filesMib + 32 > diskMib)
    throw new TorporError(
      'too_large',
      `The files have ${filesMib} MiB, and need twice that while they are unpacked. Raise diskMib.`,
    );
  await makeWritableDisk(image.disk, diskMib, scratch, files);

  if (base.image === undefined && base.archive === undefined) {
    if (!base.debian?.length) return { image };
    step(`Making a Debian disk with ${base.debian.join(', ')}`);
    return { image: { ...image, root: await ensureDebianRoot(base.debian, step, signal) } };
  }
  step(`Unpacking ${base.image ?? 'the image'}`);
  const source =
    base.image === undefined
      ? { archive: join(scratch, 'archive') }
      : { image: base.image, insecure: base.insecure ?? false };
  const root = join(scratch, 'root');
  return { image: { ...image, root }, settings: await buildOciRoot(source, root, scratch, signal) };
}

interface Preparation {
  options: Options;
  agent: string | undefined;
  setupNetwork: Network;
  hasFiles: boolean;
}

async function prepare(
  { networks }: Services,
  { file, tell }: Build,
  guest: Guest,
  { options, agent, setupNetwork, hasFiles }: Preparation,
): Promise<void> {
  const { command, env, cwd, memoryMib } = options;
  const step = (text: string): void => {
    tell({ kind: 'step', text });
  };
  const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  const onOutput = (data: Buffer, stream: keyof typeof decoders): void => {
    tell({ kind: 'output', text: decoders[stream].write(data) });
  };
  const shell = (what: string, script: string, ...args: string[]): Parameters<typeof runIn>[1] => ({
    ...{ what, onOutput, cwd: '/', timeoutMs: STEP_TIMEOUT_MS },
    command: [BUSYBOX, 'sh', '-ec', script, 'sh', ...args],
  });
  let showsAgent = false;
  attend(guest, (text) => {
    if (showsAgent) tell({ kind: 'output', text });
  });
  await guest.machine.grow(machineMemoryMib(memoryMib));
  await guest.thaw({ agent: null, env, memoryMib });
  if (hasFiles) {
    step('Copying the files');
    await runIn(guest, shell('Copying the files', UNPACK));
  }
  if (cwd !== undefined) await runIn(guest, shell('Making "cwd"', `${BUSYBOX} mkdir -p "$1"`, cwd));
  if (file.setup) {
    step('Running the setup script');
    await networks.apply(file.name, guest.machine, setupNetwork);
    const timeoutMs = durationMs(file.setup.timeout ?? SETUP_TIMEOUT);
    await runIn(guest, { ...shell('The setup script', RUN_SCRIPT, file.setup.script), cwd, timeoutMs });
    await runIn(guest, shell('Tidying up', TIDY));
  }
  step('Warming up');
  await warmUp(guest, (file.base?.image ?? file.base?.archive) === undefined ? 'debian' : 'other');
  await networks.apply(file.name, guest.machine, options.network);
  showsAgent = true;
  await guest.thaw({
    agent: agent !== undefined && command ? { id: agent, command } : null,
    env,
    cwd,
    memoryMib,
  });
  if (command ?? file.ready?.command) {
    step('Waiting until it is ready');
    await awaitReady(guest, file.ready);
  }
  step('Capturing');
}
