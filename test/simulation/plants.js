// Bugs that the simulation must find. Each names the checker that must, and replaces some text of the built worker as that is loaded.
export const PLANTS = {
  'no epoch check': [
    'oneOwner',
    'actor/ledger.js',
    'put(this.name, value, this.#current.revision)',
    'put(this.name, value)',
  ],
  'no watchdog': [
    'oneOwner',
    'actor/compute.js',
    'this.#services.watchdog.guard(restore.generation.token);',
    '',
  ],
  'takeover before the lease has ended': [
    'oneOwner',
    'fleet/peers.js',
    'const PATIENCE = 1.25',
    'const PATIENCE = 0.3',
  ],
  'silence counted during an outage': [
    'completeRecord',
    'fleet/peers.js',
    'Math.max(seenAtMs, this.#lease.steadySinceMs)',
    'seenAtMs',
  ],
  'inbox trimmed behind the local snapshot': [
    'wholeSnapshots',
    'actor/storing.js',
    'vm?.stored.inbox ??',
    'vm?.local.inbox ??',
  ],
  'no replay': [
    'noLostMessage',
    'lifecycle/vm-changes.js',
    /record: (\{ inbox: pointer.inbox \}|restore.reason === 'recover' .*),/g,
    '',
  ],
  'no alarm for a VM that is let go': [
    'noLostMessage',
    'actor/actor.js',
    'await timers.leaveAlarm(atMs);',
    '',
  ],
  "a dead owner's events dropped": [
    'completeRecord',
    'actor/ledger.js',
    '#owesOutbox = true;',
    '#owesOutbox = false;',
  ],
  'thaw without an announcement': [
    'everyRestoreAnnounced',
    'actor/start.js',
    'await loaded.announce(',
    'void (',
  ],
  'a working agent counted as idle': [
    'noInterruptedWork',
    'actor/actor.js',
    "'parked' : 'working'",
    "'parked' : 'parked'",
    'actor/capturing.js',
    'if (isBusy && !force)',
    'if (false)',
  ],
};

let edits = [];

export function initialize(name) {
  edits = PLANTS[name].slice(1);
}

export async function load(url, context, next) {
  const loaded = await next(url, context);
  const at = edits.findIndex((file, index) => index % 3 === 0 && url.endsWith(file));
  if (at === -1) return loaded;
  const source = String(loaded.source).replace(edits[at + 1], () => edits[at + 2]);
  if (source === String(loaded.source)) throw new Error(`${url} no longer has ${edits[at + 1]}.`);
  return { ...loaded, source };
}
