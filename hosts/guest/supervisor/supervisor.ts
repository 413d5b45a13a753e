import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import type { Method, Params, Returned } from '../../channel/protocol.js';
import { Agent } from './agent.js';
import { freezeWork, limitWork, thawWork } from './cgroups.js';
import { Exec } from './exec.js';
import { dropConnections, reseedKernel, setClock, syncDisk } from './init-service.js';
import { Turns } from './turns.js';

const FOLDER = '/run/torpor';

export type Handlers = { [M in Method]: (params: Params<M>) => Returned<M> | Promise<Returned<M>> };

/** What each of the worker's calls does. */
export function makeSupervisor(): { turns: Turns; handlers: Handlers } {
  const execs = new Map<string, Exec>();
  const turns: Turns = new Turns({
    mayBeTaken: () => agent.configured || [...execs.values()].some((exec) => exec.running),
    onTimeout: () => {
      agent.restart();
    },
  });
  const agent = new Agent(turns);
  let env: Record<string, string> = {};
  let name = '';

  const forget = (key: string): void => {
    execs.get(key)?.cancel();
    execs.delete(key);
  };

  const handlers: Handlers = {
    async freeze() {
      await freezeWork();
      syncDisk();
      return {};
    },
    announce({ vm, generation, entropy, timeMs, cancelTurn, keepExecs }) {
      setClock(timeMs);
      reseedKernel(entropy);
      dropConnections();
      publish('generation', generation.token);
      if (vm !== name) publish('name', vm);
      name = vm;
      if (cancelTurn) turns.cancel();
      for (const key of execs.keys()) if (!keepExecs.includes(key)) forget(key);
      return {};
    },
    thaw(params) {
      // The clock stands still during a pause. It is not turned back, as the host's time is old when it arrives.
      if (params.timeMs > Date.now()) setClock(params.timeMs);
      env = params.env;
      limitWork(params.memoryMib);
      // An agent that is replaced is killed while still frozen, so it runs no code in its successor's VM.
      agent.configure(params.agent, env);
      thawWork();
      return {};
    },
    describe: () => ({
      cpuFlags: /^flags\s*: (.*)/m.exec(readFileSync('/proc/cpuinfo', 'latin1'))?.[1]?.split(' ') ?? [],
    }),
    deliver: (message) => turns.deliver(message),
    exec({ key, spec }) {
      if (spec && !execs.has(key)) execs.set(key, new Exec(spec, env));
      return execs.get(key)?.outcome ?? null;
    },
    execLive: ({ key, request }) => execs.get(key)?.live?.handle(request) ?? { ok: true, end: true },
    execForget({ key }) {
      forget(key);
      return {};
    },
  };
  return { turns, handlers };
}

/** By rename, so that a process frozen in the middle of a read sees one whole value. */
function publish(file: string, value: string): void {
  writeFileSync(`${FOLDER}/.next`, value);
  renameSync(`${FOLDER}/.next`, `${FOLDER}/${file}`);
}
