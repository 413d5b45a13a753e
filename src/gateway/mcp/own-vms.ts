// Records which VMs an MCP server made, as one small file on disk for each uid. A label would not do, as forks inherit labels.
import { createHash, randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { TorporError } from '../../../schemas/errors.js';
import { Name } from '../../../schemas/values/names.js';
import { parse } from '../../../schemas/parsing/parse.js';
import type { Torpor, Vm } from '../../client/index.js';

export class OwnVms {
  /** The server's name, which is the same whenever one MCP client starts it in one folder. The model cannot choose it. */
  readonly owner: string;
  readonly #folder: string;

  constructor(folder: string, clientName: string) {
    const identity = JSON.stringify([hostname(), folder, process.cwd(), clientName]);
    this.owner = `mcp-${createHash('sha256').update(identity).digest('hex').slice(0, 20)}`;
    this.#folder = join(folder, this.owner);
  }

  has(uid: string): boolean {
    return existsSync(this.#fileOf(uid));
  }

  newCreateId(): string {
    return `${this.owner}-${randomUUID()}`;
  }

  /** A create also succeeds if someone else made the VM with the same options, so `vm.created` must have an id from `newCreateId`. */
  async addCreated(client: Pick<Torpor, 'events'>, vm: Vm): Promise<void> {
    if (this.has(vm.uid)) return;
    for await (const { data, causationid } of client.events({ vm: vm.name, type: 'vm.created' }))
      if (data.uid === vm.uid && causationid?.startsWith(`${this.owner}-`)) return this.add(vm);
    throw new TorporError('conflict', `Someone else made the VM named ${vm.name}. Use another name.`);
  }

  /** The file outlives the VM, so that the VM's snapshots stay usable. */
  async add({ name, uid }: Vm): Promise<void> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 });
    await writeFile(this.#fileOf(uid), `${JSON.stringify({ format: 1, name })}\n`, { flush: true });
  }

  #fileOf(uid: string): string {
    return join(this.#folder, `${parse(Name, uid, 'uid')}.json`);
  }
}
