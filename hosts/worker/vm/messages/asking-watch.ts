// Fails a message that the agent will never ask for. It tells by running small programs in the guest, which read the
// guest's counters. That works in a guest of any protocol.
import type { AttemptResult, Params } from '../../../../schemas/guest/protocol.js';
import { BUSYBOX } from '../../../../schemas/guest/tools.js';
import type { VmData } from '../../../../schemas/records/vm.js';
import { setLongTimeout } from '../../../../schemas/values/duration.js';
import { httpAppOf } from '../../../../schemas/values/http-app.js';
import { type Quiet, quietAfter, type Usage, whyNeverAsks } from '../../../../src/lifecycle/quiet-guest.js';
import type { Guest } from '../../machines/guest.js';
import { whyNotListening } from '../../templates/listening.js';
import type { ActorServices } from '../actor-services.js';

const POLL_MS = 5000;

/** The guest's files that show its activity. The uptime is first as it has no label, and the socket lists last as they can be long. */
const COUNTERS = [
  '/proc/uptime',
  '/sys/fs/cgroup/work/cpu.stat',
  '/proc/vmstat',
  '/proc/net/dev',
  '/proc/net/tcp6',
  '/proc/net/tcp',
];

/** Runs on the Node that a guest of protocol 1 has for its supervisor, as an image may have no HTTP client. The call changes nothing. */
const PRINT_STATUS_OF_REPLY = `
const asked = { socketPath: '/run/torpor/api.sock', path: '/reply/' + process.argv[1] };
require('http').get(asked, ({ statusCode }) => process.stdout.write(String(statusCode), () => process.exit()));`;
const NOT_IN_PROGRESS = '409';

type Delivery = Pick<Params<'deliver'>, 'key' | 'id'>;

export class AskingWatch {
  /** The latest observation. It outlasts a message, so that the messages behind it need not each wait as long. */
  #latest: { guest: Guest; agent: VmData['agent']; quiet: Quiet } | undefined;

  constructor(private readonly deps: Pick<ActorServices, 'log' | 'record'>) {}

  /** Gives the guest's own outcome, or else `no_agent`. */
  outcomeOf(guest: Guest, message: Delivery, delivered: Promise<AttemptResult>): Promise<AttemptResult> {
    const { log, record } = this.deps;
    return new Promise((resolve, reject) => {
      let isOver = false;
      const look = async (): Promise<void> => {
        const found = await this.#look(guest, message);
        if (isOver || found === 'asks') return;
        if (found === 'may ask') {
          cancelLook = lookIn(POLL_MS);
          return;
        }
        resolve({ kind: 'failure', code: 'no_agent', message: found.why, retry: false });
        await guest.link.request('cancel', { key: message.key });
      };
      // If a look fails, the message still has its `timeout`.
      const failed = (error: unknown): void => {
        if (guest.endReason === undefined)
          log.warn({ err: error, vm: record.name }, 'Could not see whether the agent asks for messages.');
      };
      const lookIn = (ms: number): (() => void) => setLongTimeout(ms, () => void look().catch(failed));
      const wasFoundSilent = this.#latest?.guest === guest && whyNeverAsks(this.#latest.quiet) !== undefined;
      let cancelLook = lookIn(wasFoundSilent ? POLL_MS / 5 : POLL_MS);
      void delivered.then(resolve, reject).finally(() => {
        isOver = true;
        cancelLook();
      });
    });
  }

  async #look(guest: Guest, { id }: Delivery): Promise<'asks' | 'may ask' | { why: string }> {
    const { vm } = this.deps.record;
    const hasAsked = async (): Promise<boolean | undefined> =>
      (await guest.link.request('agentState', {})).hasAsked;
    if ((await hasAsked()) ?? mayHaveAsked(vm)) return 'asks';

    const before =
      this.#latest?.guest === guest && this.#latest.agent === vm.agent ? this.#latest.quiet : undefined;
    const quiet = quietAfter(before, usageIn(await outputOf(guest, [BUSYBOX, 'cat', ...COUNTERS])));
    this.#latest = { guest, agent: vm.agent, quiet };
    const why = whyNeverAsks(quiet);
    if (why === undefined) return 'may ask';
    const app = httpAppOf(vm.options);
    const closedPort = app?.path === undefined ? undefined : await whyNotListening(guest, app.port);
    return ((await hasAsked()) ?? (await mayBeInProgress(guest, id))) ? 'asks' : { why: closedPort ?? why };
  }
}

/** Stands in for `hasAsked`, which older guests do not report. A fork's agent may still be working on a message of its parent's. */
function mayHaveAsked({ rhythm, parent, agent, uid }: VmData): boolean {
  const hasReplied = typeof rhythm?.quietSinceMs === 'number';
  return hasReplied || (parent !== null && !agent?.startsWith(uid));
}

async function mayBeInProgress(guest: Guest, id: string): Promise<boolean> {
  const node = [BUSYBOX, 'env', '-i', BUSYBOX, 'chroot', '/run/system', '/usr/bin/node'];
  return (await outputOf(guest, [...node, '-e', PRINT_STATUS_OF_REPLY, id])) !== NOT_IN_PROGRESS;
}

async function outputOf(guest: Guest, command: string[]): Promise<string> {
  return Buffer.from((await guest.runInternalProgram(command))?.stdout ?? '', 'base64').toString('latin1');
}

function usageIn(counters: string): Usage {
  const numberAt = (pattern: RegExp): number => {
    const found = pattern.exec(counters)?.[1];
    if (found === undefined) throw new RangeError(`The guest's counters lack ${pattern.source}.`);
    return Number(found);
  };
  return {
    uptimeMs: numberAt(/^(\d+\.\d+) /) * 1000,
    cpuMs: numberAt(/^usage_usec (\d+)$/m) / 1000,
    readBytes: numberAt(/^pgpgin (\d+)$/m) * 1024 + numberAt(/^ *eth0: *(\d+)/m),
    // 0A is the state LISTEN in /proc/net/tcp.
    isListening: /^ *\d+: [\dA-F:]+ [\dA-F:]+ 0A /m.test(counters),
  };
}
