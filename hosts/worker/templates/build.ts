// Builds the next version of a template from its file. Users see no change until the last step adds the version.
import { existsSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import type { TemplateFile } from '../../../schemas/config/template.js';
import { TorporError } from '../../../schemas/errors.js';
import { BUSYBOX } from '../../../schemas/guest/tools.js';
import { MIB } from '../../../schemas/limits.js';
import { durationMs } from '../../../schemas/values/duration.js';
import { httpAppOf } from '../../../schemas/values/http-app.js';
import type { Network } from '../../../schemas/values/network.js';
import { Options } from '../../../schemas/values/options.js';
import { type Template, TemplateVersion } from '../../../schemas/values/views.js';
import { agentProgram, assertHttpHasCommand } from '../../../src/lifecycle/agent-program.js';
import { assertOptionsFit } from '../../../src/lifecycle/admission/option-limits.js';
import { mergeOptions } from '../../../src/lifecycle/transitions/options.js';
import { chooseDrivers } from '../../drivers/choose.js';
import type { Driver } from '../../drivers/driver.js';
import { digestOf } from '../../image/cache.js';
import { ensureDebianRoot, ensureImage, type Image, makeWritableDisk } from '../../image/image.js';
import { buildOciRoot, type ImageSettings } from '../../image/oci.js';
import { publishHostEvent } from '../fleet/host-events.js';
import { type Guest, newToken } from '../machines/guest.js';
import { installAuthority } from '../secrets/guest-trust.js';
import type { Services } from '../services.js';
import { makeTemplate } from './bake.js';
import type { Sender } from '../../../schemas/values/sender.js';
import { DEFAULT_MAX_MEMORY_MIB, machineMemoryMib, shapeFor } from './boot.js';
import { defaultOptions } from './default-template.js';
import { awaitReady, pollWhilePreparing, type Program, runIn } from './preparing.js';
import { warmUp } from './warm-up.js';

/** The holder that keeps the latest build in the cache, because its first VM is likely to follow. */
const BUILD_HOLDER = '_built';
const SETUP_TIMEOUT = '30m';
const STEP_TIMEOUT_MS = 1_800_000;
const FILES = '.torpor-files.tar';

// `shred` zeroes the archive's blocks after unpacking, or the template would store its files twice.
const UNPACK = `${BUSYBOX} tar -xf /${FILES} -C /; ${BUSYBOX} shred -n 0 -z -u /${FILES}`;
// A script is run by the image's shell, or by BusyBox where there is none.
const RUN_SCRIPT = `
printf '%s\\n' "$1" > /run/setup; ${BUSYBOX} chmod +x /run/setup
case "$1" in '#!'*) exec /run/setup;; esac
[ -x /bin/sh ] && exec /bin/sh -e /run/setup
exec ${BUSYBOX} sh -e /run/setup`;
const CLEAN_UP = `${BUSYBOX} rm -f /run/setup; ${BUSYBOX} sync; echo 3 > /proc/sys/vm/drop_caches`;

export type BuildDeps = Pick<
  Services,
  'authority' | 'bus' | 'hostId' | 'log' | 'machines' | 'networks' | 'secrets' | 'snapshots' | 'step'
>;

export interface BuildOrder {
  file: TemplateFile;
  sender: Sender;
}

interface Build extends BuildOrder {
  /** A temporary folder. It has `files` and `archive`, if the client sent them. */
  scratch: string;
  showStep: (text: string) => void;
  showOutput: (text: string) => void;
  signal: AbortSignal;
}

export async function buildTemplate(deps: BuildDeps, build: Build): Promise<Template> {
  const { bus, hostId, machines, networks, snapshots, step } = deps;
  const { file, scratch, showStep, signal } = build;
  const maxMemoryMib = file.maxMemoryMib ?? Math.max(DEFAULT_MAX_MEMORY_MIB, file.memoryMib ?? 0);
  const shape = shapeFor(maxMemoryMib, file.vcpus, file.diskMib);
  const defaults = defaultOptions(networks, maxMemoryMib);
  const { network } = defaults;
  const fileOptions = Options.partial().parse(file);
  assertOptionsFit(mergeOptions(defaults, fileOptions), maxMemoryMib);
  assertHttpHasCommand(fileOptions);
  const setupNetwork = file.setup?.network ?? network;
  for (const policy of [setupNetwork, fileOptions.network ?? network]) networks.assertEnforceable(policy);
  const driver = await driverFor(deps, file.cpu);

  // Look before `makeImage`, which moves the client's `files` away.
  const hasFiles = existsSync(join(scratch, 'files'));
  const { image, settings } = await makeImage(build, shape.diskMib, hasFiles);
  const options = mergeOptions({ ...defaults, ...settings }, fileOptions);
  const agent = options.command && `${file.name}-${newToken()}`;
  const preparation = { options, agent, setupNetwork, hasFiles };
  showStep('Booting');
  const boot = { driver, folder: machines.folderOf(newToken()), shape, image, signal };
  snapshots.markInUse(BUILD_HOLDER);
  try {
    const { digest } = await snapshots.add(BUILD_HOLDER, (folder) =>
      makeTemplate(boot, maxMemoryMib, folder, (guest) => prepare(deps, build, guest, preparation)),
    );
    showStep('Storing');
    await snapshots.upload(digest);
    await step('build:stored', file.name);
    signal.throwIfAborted();
    const createdAt = new Date().toISOString();
    const entry = { digest, recipe: digestOf(file, scratch), options, agent, ready: file.ready, createdAt };
    const template = await bus.templates.addVersion(file.name, entry);
    const data = { host: hostId, template: TemplateVersion.parse(template) };
    await publishHostEvent(
      bus,
      hostId,
      { kind: 'template.built', data },
      { subject: file.name, sender: build.sender },
    );
    snapshots.keepOnly(BUILD_HOLDER, [digest]);
    snapshots.markSpare(BUILD_HOLDER);
    return template;
  } catch (error) {
    snapshots.keepOnly(BUILD_HOLDER, []);
    throw error;
  }
}

async function driverFor({ machines }: BuildDeps, cpu: string | undefined): Promise<Driver> {
  if (cpu === undefined) return machines.driver;
  const name = machines.driver.platform.driver === 'qemu' ? 'qemu' : 'firecracker';
  return (await chooseDrivers(name, { folder: machines.folderOf(''), cpu })).drivers[0];
}

async function makeImage(
  { file: { base = {} }, scratch, showStep, signal }: Build,
  diskMib: number,
  hasFiles: boolean,
): Promise<{ image: Image; settings?: ImageSettings }> {
  const image = { ...(await ensureImage(showStep, signal)), disk: join(scratch, 'disk') };
  const files = hasFiles ? { [FILES]: join(scratch, 'files') } : undefined;
  const filesMib = files ? Math.ceil((await stat(files[FILES])).size / MIB) : 0;
  // The disk holds the archive and its unpacked files at once. 32 MiB is a margin for everything else.
  if (2 * filesMib + 32 > diskMib)
    throw new TorporError(
      'too_large',
      `The files have ${filesMib} MiB, and need twice that while they are unpacked. Raise diskMib.`,
    );
  await makeWritableDisk(image.disk, diskMib, scratch, files);

  if (base.image === undefined && base.archive === undefined) {
    if (!base.debian?.length) return { image };
    showStep(`Making a Debian disk with ${base.debian.join(', ')}`);
    return { image: { ...image, root: await ensureDebianRoot(base.debian, showStep, signal) } };
  }
  showStep(`Unpacking ${base.image ?? 'the image'}`);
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

/** Copies the files, runs the setup script, warms the guest up, and starts the agent. */
async function prepare(
  deps: BuildDeps,
  { file, showStep, showOutput }: Build,
  guest: Guest,
  { options, agent, setupNetwork, hasFiles }: Preparation,
): Promise<void> {
  const { networks, secrets } = deps;
  const { command, env, cwd, memoryMib } = options;
  const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  const shell = (what: string, script: string, ...args: string[]): Program => ({
    what,
    onOutput: (data, stream) => {
      showOutput(decoders[stream].write(data));
    },
    cwd: '/',
    timeoutMs: STEP_TIMEOUT_MS,
    command: [BUSYBOX, 'sh', '-ec', script, 'sh', ...args],
  });
  let showsAgentLog = false;
  pollWhilePreparing(guest, (text) => {
    if (showsAgentLog) showOutput(text);
  });
  networks.onRefusal(guest.machine, ({ name, address }) => {
    showOutput(`The network policy refused ${JSON.stringify(name ?? address)}.\n`);
  });
  await guest.machine.grow(machineMemoryMib(memoryMib));
  await guest.thaw({ agent: null, env, memoryMib });
  if (hasFiles) {
    showStep('Copying the files');
    await runIn(guest, shell('Copying the files', UNPACK));
  }
  if (cwd !== undefined) await runIn(guest, shell('Making "cwd"', `${BUSYBOX} mkdir -p "$1"`, cwd));
  if (file.setup) {
    showStep('Running the setup script');
    await networks.apply(file.name, guest.machine, setupNetwork);
    const timeoutMs = durationMs(file.setup.timeout ?? SETUP_TIMEOUT);
    await runIn(guest, { ...shell('The setup script', RUN_SCRIPT, file.setup.script), cwd, timeoutMs });
    await runIn(guest, shell('Tidying up', CLEAN_UP));
  }
  showStep('Warming up');
  await warmUp(guest, (file.base?.image ?? file.base?.archive) === undefined ? 'debian' : 'other');
  await networks.apply(file.name, guest.machine, options.network);
  // An agent in a language such as Go reads the system's certificates only once.
  if (await secrets.hasBound(options.secrets)) await installAuthority(deps, guest);
  showsAgentLog = true;
  await guest.thaw({ agent: agentProgram(agent, options), env, cwd, memoryMib });
  if (command ?? file.ready?.command) {
    showStep('Waiting until it is ready');
    await awaitReady(guest, { ...file.ready, app: httpAppOf(options) });
  }
  showStep('Capturing');
}
